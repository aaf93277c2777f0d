# Copy to /etc/grafana/provisioning/datasources/ollama.yml, unless Grafana already has your Prometheus.
apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # Must be the scrape interval: the dashboards' rate windows are derived from it.
      timeInterval: 15s
