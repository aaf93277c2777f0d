apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ollama
spec:
  serviceName: ollama
  selector:
    matchLabels:
      app.kubernetes.io/name: ollama
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ollama
    spec:
      # The exporter reads Ollama's processes. As the same user it can also read its memory limit,
      # through /proc/PID/root.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      # A Service's variables would all start with OLLAMA_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        # Group 4, adm, may read the node's journal, which has the kernel's OOM reports.
        supplementalGroups: [4]
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: ollama
          image: docker.io/ollama/ollama:0.24.0
          command: [/bin/bash, /opt/keep-log/keep-log.sh, /var/log/ollama/server.log, ollama]
          args: [serve]
          env:
            - {name: HOME, value: /data}
          ports:
            - {name: api, containerPort: 11434}
          readinessProbe:
            tcpSocket: {port: api}
          resources:
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: models, mountPath: /data}
            - {name: log, mountPath: /var/log/ollama}
            - {name: keep-log, mountPath: /opt/keep-log, readOnly: true}
        # It has no readiness probe, which would take Ollama out of service for the exporter's faults.
        - name: exporter
          image: prometheus-ollama-exporter
          args:
            - serve
            - --logs.file=/var/log/ollama/server.log
            - --logs.journal-directory=/host/journal
          ports:
            - {name: metrics, containerPort: 11480}
          livenessProbe:
            httpGet: {path: /-/healthy, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: log, mountPath: /var/log/ollama, readOnly: true}
            - {name: journal, mountPath: /host/journal, readOnly: true}
      volumes:
        - name: log
          emptyDir: {}
        - name: keep-log
          configMap: {name: ollama-keep-log}
        - name: journal
          hostPath: {path: /var/log/journal, type: Directory}
  volumeClaimTemplates:
    - metadata:
        name: models
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: ollama
spec:
  selector:
    app.kubernetes.io/name: ollama
  ports:
    - {name: api, port: 11434, targetPort: api}
