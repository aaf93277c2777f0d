# kubectl apply -k packaging/containers
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/ollama.yaml
  - kubernetes/pod-monitor.yaml
configMapGenerator:
  - name: ollama-keep-log
    files: [keep-log.sh]
images:
  # Set newName to where you pushed the image built from the Containerfile.
  - name: prometheus-ollama-exporter
    newName: localhost/prometheus-ollama-exporter
    newTag: local
