# Merge into /etc/prometheus/prometheus.yml, and copy ollama.rules.yml beside it.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - ollama.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # One target for each Ollama server. The exporter listens on loopback until
  # --web.listen-address says otherwise.
  - job_name: ollama
    static_configs:
      - targets: ["127.0.0.1:11480"]
