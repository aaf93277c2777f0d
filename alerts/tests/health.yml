# Run with: promtool test rules alerts/tests/*.yml
rule_files: [../ollama.rules.yml]
evaluation_interval: 1m
tests:
  - name: Ollama stops
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x9 0x9 1x20
    alert_rule_test:
      - {eval_time: 12m, alertname: OllamaDown}
      - eval_time: 14m
        alertname: OllamaDown
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", severity: critical}
            exp_annotations:
              summary: Ollama is not answering.
              description: >-
                Ollama on a:11480 answered 0% of the exporter's polls in the last 2 minutes. First, read the
                end of Ollama's log, and start Ollama if it has stopped.
              runbook_url: http://a:11480/runbooks#ollamadown
      - {eval_time: 28m, alertname: OllamaDown}

  - name: Ollama restarts
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x9 0 1x20
    alert_rule_test:
      - {eval_time: 10m, alertname: OllamaDown}
      - {eval_time: 12m, alertname: OllamaDown}
      - {eval_time: 14m, alertname: OllamaDown}

  - name: an exporter under any job name, down for over a day
    interval: 1m
    input_series:
      - series: up{job="llm", instance="a:11480"}
        values: 1x9 0x1560 1x10
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x9 stale _x1560 1x10
    alert_rule_test:
      - {eval_time: 14m, alertname: OllamaExporterDown}
      - eval_time: 26h
        alertname: OllamaExporterDown
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", severity: critical}
            exp_annotations:
              summary: Prometheus cannot scrape the exporter.
              description: >-
                The exporter on a:11480 has not answered for over 5 minutes. Its host may be down, and no
                other Ollama alert can start for it. First, check that the host is up and Ollama answers, then
                read the exporter's log.
              runbook_url: http://a:11480/runbooks#ollamaexporterdown
      - {eval_time: 1572m, alertname: OllamaExporterDown}

  - name: an exporter that has never answered, under the example's job
    interval: 1m
    input_series:
      - series: up{job="ollama", instance="a:11480"}
        values: 0x9 1x5
    alert_rule_test:
      - {eval_time: 4m, alertname: OllamaExporterDown}
      - eval_time: 5m
        alertname: OllamaExporterDown
        exp_alerts:
          - exp_labels: {job: ollama, instance: "a:11480", severity: critical}
            exp_annotations:
              summary: Prometheus cannot scrape the exporter.
              description: >-
                The exporter on a:11480 has not answered for over 5 minutes. Its host may be down, and no
                other Ollama alert can start for it. First, check that the host is up and Ollama answers, then
                read the exporter's log.
              runbook_url: http://a:11480/runbooks#ollamaexporterdown
      - {eval_time: 10m, alertname: OllamaExporterDown}

  - name: other targets, and an exporter that was taken out of the configuration
    interval: 1m
    input_series:
      - series: up{job="ollama-node", instance="a:11480"}
        values: 0x20
      - series: up{job="llm", instance="a:9100"}
        values: 1x5 0x15
      - series: up{job="llm", instance="a:11480"}
        values: 1x5 stale
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x5 stale
    alert_rule_test:
      - {eval_time: 20m, alertname: OllamaExporterDown}

  - name: the journal cannot be read
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x40
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="journal"}
        values: 0x19 1x20
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="api"}
        values: 1x40
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaExporterBlind}
      - eval_time: 10m
        alertname: OllamaExporterBlind
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", source: journal, severity: warning}
            exp_annotations:
              summary: The exporter cannot read one of its sources.
              description: >-
                The exporter on a:11480 cannot read or does not recognise its journal source, so the alerts
                that depend on that cannot fire. First, open its status page or its log for the cause and the
                remedy.
              runbook_url: http://a:11480/runbooks#ollamaexporterblind
      - {eval_time: 26m, alertname: OllamaExporterBlind}

  - name: polling hangs
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x50
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: 0+60x9 540x19 1800+60x20
    alert_rule_test:
      - {eval_time: 22m, alertname: OllamaExporterBlind}
      - eval_time: 25m
        alertname: OllamaExporterBlind
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", source: poll, severity: warning}
            exp_annotations:
              summary: The exporter cannot read one of its sources.
              description: >-
                The exporter on a:11480 has stopped polling, and serves old values. First, restart the
                exporter.
              runbook_url: http://a:11480/runbooks#ollamaexporterblind
      - {eval_time: 36m, alertname: OllamaExporterBlind}

  - name: Ollama is down, which has its own alert
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 0x20
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="api"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 20m, alertname: OllamaExporterBlind}

  - name: a model falls wholly off the GPU
    interval: 1m
    input_series:
      - series: ollama_server_gpus{job="llm", instance="a:11480"}
        values: 1x40
      - series: ollama_model_gpu_ratio{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0.95x9 0x9 1x20
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 32768x120
      - series: ollama_model_context_fit_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 16384x120
    alert_rule_test:
      - {eval_time: 11m, alertname: OllamaGPUSpill}
      - eval_time: 12m
        alertname: OllamaGPUSpill
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: A model does not fit on the GPU, and runs partly on the CPU.
              description: >-
                Only 0% of llama3.1:8b on a:11480 is on the GPU. Its context is 32768 tokens. The largest that
                fits is 16384. First, run `ollama-exporter doctor` there for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamagpuspill
      - {eval_time: 26m, alertname: OllamaGPUSpill}

  - name: a model spills, and the number of GPUs is unknown
    interval: 1m
    input_series:
      - series: ollama_model_gpu_ratio{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 1x9 0.625x9 stale
    alert_rule_test:
      - {eval_time: 11m, alertname: OllamaGPUSpill}
      - eval_time: 12m
        alertname: OllamaGPUSpill
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: A model does not fit on the GPU, and runs partly on the CPU.
              description: >-
                Only 62.5% of llama3.1:8b on a:11480 is on the GPU. First, run `ollama-exporter doctor` there
                for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamagpuspill
      - {eval_time: 26m, alertname: OllamaGPUSpill}

  - name: the GPU is gone after an upgrade
    interval: 1m
    input_series:
      - series: ollama_server_gpu_lost{job="llm", instance="a:11480"}
        values: 0x9 1x9 0x20
      - series: ollama_server_gpus{job="llm", instance="a:11480"}
        values: 1x9 0x9 1x20
      - series: ollama_model_gpu_ratio{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 1x9 0x9 1x20
    alert_rule_test:
      - {eval_time: 14m, alertname: OllamaGPULost}
      - eval_time: 15m
        alertname: OllamaGPULost
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", severity: warning}
            exp_annotations:
              summary: Ollama is running without a GPU that it should have.
              description: >-
                Ollama on a:11480 has lost a GPU, or found one and rejected it. GPUs in use: 0. llama3.1:8b
                runs on the CPU. First, run `ollama-exporter doctor` there for the reason and its remedy.
              runbook_url: http://a:11480/runbooks#ollamagpulost
      - {eval_time: 26m, alertname: OllamaGPULost}

  - name: the very first failed load
    interval: 1m
    input_series:
      - series: ollama_model_load_failure_last_timestamp_seconds{job="llm", instance="a:11480", reason="host_memory"}
        values: _x10 590x60
      - series: ollama_memory_available_bytes{job="llm", instance="a:11480"}
        values: 3221225472x70
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: 0+60x70
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaLoadFailing}
      - eval_time: 10m
        alertname: OllamaLoadFailing
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", reason: host_memory, severity: warning}
            exp_annotations:
              summary: A model failed to load.
              description: >-
                A model failed to load on a:11480 at 1970-01-01 00:09:50 +0000 UTC (reason: host_memory). 3GiB
                of host memory is available now. First, run `ollama-exporter doctor` there for the cause that
                Ollama gave.
              runbook_url: http://a:11480/runbooks#ollamaloadfailing
      - {eval_time: 41m, alertname: OllamaLoadFailing}

  - name: an idle runner dies, and stays listed until its expiry
    interval: 1m
    input_series:
      - series: ollama_runner_up{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 1x9 0x4 stale
    alert_rule_test:
      - {eval_time: 11m, alertname: OllamaRunnerDead}
      - eval_time: 12m
        alertname: OllamaRunnerDead
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: Ollama lists a model whose runner has died.
              description: >-
                Ollama on a:11480 has listed llama3.1:8b as loaded for over 2 minutes since its runner process
                ended. First, run `ollama-exporter doctor` there to see whether it crashed or was killed.
              runbook_url: http://a:11480/runbooks#ollamarunnerdead
      - {eval_time: 21m, alertname: OllamaRunnerDead}

  - name: a poll falls inside an ordinary unload
    interval: 1m
    input_series:
      - series: ollama_runner_up{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 1x9 0 stale
    alert_rule_test:
      - {eval_time: 10m, alertname: OllamaRunnerDead}
      - {eval_time: 12m, alertname: OllamaRunnerDead}
      - {eval_time: 14m, alertname: OllamaRunnerDead}

  - name: a runner outlives its model
    interval: 1m
    input_series:
      - series: ollama_runners_orphaned{job="llm", instance="a:11480"}
        values: 0x9 1x14 0x10
    alert_rule_test:
      - {eval_time: 19m, alertname: OllamaRunnerOrphaned}
      - eval_time: 20m
        alertname: OllamaRunnerOrphaned
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", severity: warning}
            exp_annotations:
              summary: A runner that Ollama no longer lists is holding memory.
              description: >-
                a:11480 has had 1 runner process with no loaded model for over 10 minutes. First, check with
                `ollama ps` that no model is still loading.
              runbook_url: http://a:11480/runbooks#ollamarunnerorphaned
      - {eval_time: 31m, alertname: OllamaRunnerOrphaned}

  - name: a runner spins past its expiry
    interval: 1m
    input_series:
      - series: ollama_runner_stuck{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x14 1x9 stale
      - series: ollama_model_expiry_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 240x24
      - series: ollama_runner_cpu_seconds_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0+480x24
    alert_rule_test:
      - {eval_time: 16m, alertname: OllamaRunnerStuck}
      - eval_time: 17m
        alertname: OllamaRunnerStuck
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: A model neither finishes a request nor unloads.
              description: >-
                llama3.1:8b on a:11480 has finished no request for over 10 minutes. It was due to unload 13m
                0s ago. Its runner uses 8.0 CPU cores. First, check whether a client is still waiting for a
                long reply.
              runbook_url: http://a:11480/runbooks#ollamarunnerstuck
      - {eval_time: 31m, alertname: OllamaRunnerStuck}

  - name: the log and the proxy see the same refusals
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x40
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/chat", code="503"}
        values: 0x9 4x30
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/v1/chat/completions", code="503"}
        values: 0x9 2x30
      - series: ollama_proxy_requests_total{job="llm", instance="a:11480", model="llama3.1:8b", endpoint="/api/chat", code="503"}
        values: _x10 6x30
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaQueueFull}
      - eval_time: 10m
        alertname: OllamaQueueFull
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", severity: warning}
            exp_annotations:
              summary: Ollama is turning requests away because its queue is full.
              description: >-
                Ollama on a:11480 answered about 6 of its requests in the last 10 minutes with 503. First, run
                `ollama-exporter doctor` there to see whether the server has slowed.
              runbook_url: http://a:11480/runbooks#ollamaqueuefull
      - {eval_time: 21m, alertname: OllamaQueueFull}

  - name: a 503 to a request that runs no model is not a full queue
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x20
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/pull", code="503"}
        values: 0x9 4x10
      - series: ollama_proxy_requests_total{job="llm", instance="a:11480", model="unknown", endpoint="/api/pull", code="503"}
        values: _x10 4x10
    alert_rule_test:
      - {eval_time: 12m, alertname: OllamaQueueFull}

  - name: only the proxy sees the first refusals
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x40
      - series: ollama_proxy_requests_total{job="llm", instance="a:11480", model="llama3.1:8b", endpoint="/api/chat", code="503"}
        values: _x10 3x30
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaQueueFull}
      - eval_time: 10m
        alertname: OllamaQueueFull
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", severity: warning}
            exp_annotations:
              summary: Ollama is turning requests away because its queue is full.
              description: >-
                Ollama on a:11480 answered about 3 of its requests in the last 10 minutes with 503. First, run
                `ollama-exporter doctor` there to see whether the server has slowed.
              runbook_url: http://a:11480/runbooks#ollamaqueuefull
      - {eval_time: 21m, alertname: OllamaQueueFull}

  - name: a file has another program's lines, or only access lines
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x40
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="file"}
        values: 0x19 1x20
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaExporterBlind}
      - eval_time: 10m
        alertname: OllamaExporterBlind
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", source: file, severity: warning}
            exp_annotations:
              summary: The exporter cannot read one of its sources.
              description: >-
                The exporter on a:11480 cannot read or does not recognise its file source, so the alerts that
                depend on that cannot fire. First, open its status page or its log for the cause and the
                remedy.
              runbook_url: http://a:11480/runbooks#ollamaexporterblind
      - {eval_time: 26m, alertname: OllamaExporterBlind}

  - name: the runner's lines about requests stop
    interval: 1m
    input_series:
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x40
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="requests"}
        values: 0x19 1x20
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaExporterBlind}
      - eval_time: 10m
        alertname: OllamaExporterBlind
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", source: requests, severity: warning}
            exp_annotations:
              summary: The exporter cannot read one of its sources.
              description: >-
                The exporter on a:11480 sees requests succeed without the runner's lines about them, so the
                alerts that depend on that cannot fire. First, open its status page or its log for the cause
                and the remedy.
              runbook_url: http://a:11480/runbooks#ollamaexporterblind
      - {eval_time: 26m, alertname: OllamaExporterBlind}

  - name: a GPU is rejected from the first start
    interval: 1m
    input_series:
      - series: ollama_server_gpu_lost{job="llm", instance="a:11480"}
        values: 1x9 0x20
      - series: ollama_server_gpus{job="llm", instance="a:11480"}
        values: 0x9 1x20
    alert_rule_test:
      - {eval_time: 4m, alertname: OllamaGPULost}
      - eval_time: 5m
        alertname: OllamaGPULost
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", severity: warning}
            exp_annotations:
              summary: Ollama is running without a GPU that it should have.
              description: >-
                Ollama on a:11480 has lost a GPU, or found one and rejected it. GPUs in use: 0. First, run
                `ollama-exporter doctor` there for the reason and its remedy.
              runbook_url: http://a:11480/runbooks#ollamagpulost
      - {eval_time: 16m, alertname: OllamaGPULost}
