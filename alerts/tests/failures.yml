# Run with: promtool test rules alerts/tests/*.yml
rule_files: [../ollama.rules.yml]
evaluation_interval: 1m
tests:
  - name: a runner crashes three times
    interval: 1m
    input_series:
      - series: ollama_runner_crash_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b", reason="gpu_memory"}
        values: _x68 4070 4130 4190x40
      - series: ollama_runner_crashes_total{job="llm", instance="a:11480", model="llama3.1:8b", reason="gpu_memory"}
        values: 0x67 1 2 3x40
    alert_rule_test:
      - {eval_time: 67m, alertname: OllamaRunnerCrashed}
      - eval_time: 70m
        alertname: OllamaRunnerCrashed
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", reason: gpu_memory, severity: warning}
            exp_annotations:
              summary: A model's runner crashed.
              description: >-
                The runner of llama3.1:8b on a:11480 crashed at 1970-01-01 01:09:50 +0000 UTC (reason:
                gpu_memory). It crashed about 3 times in the last hour. First, run `ollama-exporter doctor`
                there for the cause.
              runbook_url: http://a:11480/runbooks#ollamarunnercrashed
      - {eval_time: 101m, alertname: OllamaRunnerCrashed}

  - name: an error that no rule knows
    interval: 1m
    input_series:
      - series: ollama_log_error_last_timestamp_seconds{job="llm", instance="a:11480"}
        values: _x10 590x60
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaLogErrors}
      - eval_time: 10m
        alertname: OllamaLogErrors
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", severity: warning}
            exp_annotations:
              summary: Ollama logged an error that no other alert explains.
              description: >-
                Ollama on a:11480 logged an error or a panic that the exporter does not know at 1970-01-01
                00:09:50 +0000 UTC. First, run `ollama-exporter doctor` there to read it.
              runbook_url: http://a:11480/runbooks#ollamalogerrors
      - {eval_time: 41m, alertname: OllamaLogErrors}

  - name: a first burst of errors, with statuses that had no series
    interval: 1m
    input_series:
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/chat", code="200"}
        values: 100x19 106x40
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/chat", code="404"}
        values: _x20 4x40
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/v1/messages", code="500"}
        values: _x20 2x40
    alert_rule_test:
      - {eval_time: 19m, alertname: OllamaRequestsFailing}
      - eval_time: 20m
        alertname: OllamaRequestsFailing
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", severity: warning}
            exp_annotations:
              summary: A large share of inference requests fail.
              description: >-
                Ollama on a:11480 answered 50% of its inference requests in the last 15 minutes with an error.
                First, run `ollama-exporter doctor` there for the statuses and their cause.
              runbook_url: http://a:11480/runbooks#ollamarequestsfailing
      - {eval_time: 42m, alertname: OllamaRequestsFailing}

  - name: four errors, and nothing else
    interval: 1m
    input_series:
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/chat", code="500"}
        values: 0x19 4x20
    alert_rule_test:
      - {eval_time: 20m, alertname: OllamaRequestsFailing}
      - {eval_time: 30m, alertname: OllamaRequestsFailing}

  - name: a small share of errors on a busy server
    interval: 1m
    input_series:
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/chat", code="200"}
        values: 0+8x30
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/chat", code="500"}
        values: 0+2x30
    alert_rule_test:
      - {eval_time: 30m, alertname: OllamaRequestsFailing}

  - name: clients that leave, a full queue and failed pulls
    interval: 1m
    input_series:
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/chat", code="499"}
        values: 0+2x30
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/chat", code="503"}
        values: 0+2x30
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/pull", code="500"}
        values: 0+2x30
    alert_rule_test:
      - {eval_time: 30m, alertname: OllamaRequestsFailing}

  - name: old errors return when the log can be read again
    interval: 1m
    input_series:
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/chat", code="500"}
        values: 50x19 stale _x4 50x10
    alert_rule_test:
      - {eval_time: 25m, alertname: OllamaRequestsFailing}
      - {eval_time: 30m, alertname: OllamaRequestsFailing}
