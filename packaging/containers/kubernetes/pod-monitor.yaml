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
