global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - ollama.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: ollama
    static_configs:
      - targets: ["ollama:11480"]
        labels:
          # Where alerts link to: the port that compose.yaml publishes.
          runbooks: http://127.0.0.1:11480/runbooks
