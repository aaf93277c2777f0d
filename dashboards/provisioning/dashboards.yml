# Copy to /etc/grafana/provisioning/dashboards/ollama.yml, and the JSON files to the path below.
apiVersion: 1
providers:
  - name: ollama-exporter
    type: file
    folder: Ollama
    options:
      path: /var/lib/grafana/dashboards/ollama
