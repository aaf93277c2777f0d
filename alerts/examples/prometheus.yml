# Merge into /etc/prometheus/prometheus.yml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

# The package's own file, so that an upgrade brings new rules. Reload Prometheus after one.
rule_files:
  - /usr/share/prometheus-ollama-exporter/alerts/ollama.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # One entry for each Ollama server. The exporter listens on loopback until
  # --web.listen-address says otherwise.
  - job_name: ollama
    static_configs:
      - targets: ["127.0.0.1:11480"]
        labels:
          # Put the host's name here. Alerts call the server by it, and link to the runbooks on its port 11480.
          instance: gpu1
