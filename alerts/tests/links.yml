# Run with: promtool test rules alerts/tests/*.yml
rule_files: [../ollama.rules.yml]
evaluation_interval: 1m
tests:
  - name: a host name gets the default port
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="gpu1"}
        values: 1x9 0x9
    alert_rule_test:
      - eval_time: 14m
        alertname: OllamaDown
        exp_alerts:
          - exp_labels: {job: llm, instance: "gpu1", severity: critical}
            exp_annotations:
              summary: Ollama is not answering.
              description: >-
                Ollama on gpu1 answered 0% of the exporter's polls in the last 2 minutes. First, read the end
                of Ollama's log, and start Ollama if it has stopped.
              runbook_url: http://gpu1:11480/runbooks#ollamadown

  - name: an address keeps its port
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="[fd00::1]:9000"}
        values: 1x9 0x9
    alert_rule_test:
      - eval_time: 14m
        alertname: OllamaDown
        exp_alerts:
          - exp_labels: {job: llm, instance: "[fd00::1]:9000", severity: critical}
            exp_annotations:
              summary: Ollama is not answering.
              description: >-
                Ollama on [fd00::1]:9000 answered 0% of the exporter's polls in the last 2 minutes. First,
                read the end of Ollama's log, and start Ollama if it has stopped.
              runbook_url: http://[fd00::1]:9000/runbooks#ollamadown

  - name: the target's label wins
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="ai/ollama-0", runbooks="https://llm.example/runbooks"}
        values: 1x9 0x9
    alert_rule_test:
      - eval_time: 14m
        alertname: OllamaDown
        exp_alerts:
          - exp_labels: {job: llm, instance: "ai/ollama-0", runbooks: "https://llm.example/runbooks", severity: critical}
            exp_annotations:
              summary: Ollama is not answering.
              description: >-
                Ollama on ai/ollama-0 answered 0% of the exporter's polls in the last 2 minutes. First, read
                the end of Ollama's log, and start Ollama if it has stopped.
              runbook_url: https://llm.example/runbooks#ollamadown
