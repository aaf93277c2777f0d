apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ollama
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: ollama
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      relabelings:
        # A pod's name outlasts its address, so a server keeps its series and its silences.
        - sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
          separator: /
          targetLabel: instance
        # That name is no address, so alerts are told where the runbooks are. This one works during
        # `kubectl port-forward POD 11480`; put your Ingress's URL here.
        - replacement: http://127.0.0.1:11480/runbooks
          targetLabel: runbooks
