# Run with: promtool test rules alerts/tests/*.yml
rule_files: [../ollama.rules.yml]
evaluation_interval: 1m
tests:
  - name: the very first kill
    interval: 1m
    input_series:
      - series: ollama_oom_kill_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b", killer="cgroup"}
        values: _x10 590.25x60
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: 0+60x70
      - series: ollama_memory_limit_bytes{job="llm", instance="a:11480"}
        values: 17179869184x70
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x9 0 1x59
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaOOMKilled}
      - eval_time: 10m
        alertname: OllamaOOMKilled
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", killer: cgroup, severity: critical}
            exp_annotations:
              summary: Ollama was killed for lack of memory.
              description: >-
                Ollama on a:11480 was killed for lack of memory at 1970-01-01 00:09:50 +0000 UTC (model:
                llama3.1:8b, killer: cgroup). It may use 16GiB. It is not answering now. First, run
                `ollama-exporter doctor` there for the cause and a change that fits.
              runbook_url: http://a:11480/runbooks#ollamaoomkilled
      - {eval_time: 41m, alertname: OllamaOOMKilled}

  - name: a kill early in a three-hour outage of the exporter
    interval: 1m
    input_series:
      - series: ollama_oom_kill_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b", killer="cgroup"}
        values: _x190 900x60
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: 0+60x9 stale _x179 11400+60x60
    alert_rule_test:
      - {eval_time: 189m, alertname: OllamaOOMKilled}
      - eval_time: 190m
        alertname: OllamaOOMKilled
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", killer: cgroup, severity: critical}
            exp_annotations:
              summary: Ollama was killed for lack of memory.
              description: >-
                Ollama on a:11480 was killed for lack of memory at 1970-01-01 00:15:00 +0000 UTC (model:
                llama3.1:8b, killer: cgroup). First, run `ollama-exporter doctor` there for the cause and a
                change that fits.
              runbook_url: http://a:11480/runbooks#ollamaoomkilled
      - {eval_time: 222m, alertname: OllamaOOMKilled}

  - name: an old kill, replayed by a restart of the exporter
    interval: 1m
    input_series:
      - series: ollama_oom_kill_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b", killer="cgroup"}
        values: _x10 590x89 stale _x20 590x30
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: 0+60x99 stale _x20 7260+60x30
    alert_rule_test:
      - {eval_time: 99m, alertname: OllamaOOMKilled}
      - {eval_time: 121m, alertname: OllamaOOMKilled}
      - {eval_time: 122m, alertname: OllamaOOMKilled}
      - {eval_time: 140m, alertname: OllamaOOMKilled}

  - name: an old kill in the backlog of an exporter that is new to Prometheus
    interval: 1m
    input_series:
      - series: ollama_oom_kill_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b", killer="cgroup"}
        values: _x120 600x60
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: _x120 7200+60x60
    alert_rule_test:
      - {eval_time: 120m, alertname: OllamaOOMKilled}
      - {eval_time: 125m, alertname: OllamaOOMKilled}
      - {eval_time: 151m, alertname: OllamaOOMKilled}

  - name: a kill stays one alert while the exporter dies with its host
    interval: 1m
    input_series:
      - series: ollama_oom_kill_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b", killer="cgroup"}
        values: _x10 590 stale
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: 0+60x10 stale
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaOOMKilled}
      - eval_time: 30m
        alertname: OllamaOOMKilled
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", killer: cgroup, severity: critical}
            exp_annotations:
              summary: Ollama was killed for lack of memory.
              description: >-
                Ollama on a:11480 was killed for lack of memory at 1970-01-01 00:09:50 +0000 UTC (model:
                llama3.1:8b, killer: cgroup). First, run `ollama-exporter doctor` there for the cause and a
                change that fits.
              runbook_url: http://a:11480/runbooks#ollamaoomkilled
      - {eval_time: 42m, alertname: OllamaOOMKilled}

  - name: a kill on a server whose clock is two hours slow
    interval: 1m
    input_series:
      - series: ollama_oom_kill_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b", killer="cgroup"}
        values: _x150 1790x60
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: -7200+60x210
    alert_rule_test:
      - {eval_time: 149m, alertname: OllamaOOMKilled}
      - eval_time: 150m
        alertname: OllamaOOMKilled
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", killer: cgroup, severity: critical}
            exp_annotations:
              summary: Ollama was killed for lack of memory.
              description: >-
                Ollama on a:11480 was killed for lack of memory at 1970-01-01 00:29:50 +0000 UTC (model:
                llama3.1:8b, killer: cgroup). First, run `ollama-exporter doctor` there for the cause and a
                change that fits.
              runbook_url: http://a:11480/runbooks#ollamaoomkilled
      - {eval_time: 182m, alertname: OllamaOOMKilled}

  - name: a kill of another program
    interval: 1m
    input_series:
      - series: ollama_oom_kills_total{job="llm", instance="a:11480", victim="other", killer="kernel"}
        values: 0x5 1x10
    alert_rule_test:
      - {eval_time: 7m, alertname: OllamaOOMKilled}

  - name: a runner swaps, then unloads
    interval: 1m
    input_series:
      - series: ollama_runner_swap_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 67108864x9 709885952x9 stale
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 32768x120
      - series: ollama_model_context_fit_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 16384x120
    alert_rule_test:
      - {eval_time: 11m, alertname: OllamaRunnerSwapping}
      - eval_time: 12m
        alertname: OllamaRunnerSwapping
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: A model has memory in swap.
              description: >-
                llama3.1:8b on a:11480 has 677MiB in swap. Its context is 32768 tokens. The largest that fits
                is 16384. First, run `ollama-exporter doctor` there for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamarunnerswapping
      - {eval_time: 26m, alertname: OllamaRunnerSwapping}

  - name: a restart of the exporter does not resolve a state
    interval: 1m
    input_series:
      - series: 'ollama_runner_swap_bytes{job="llm", instance="a:11480", model="odd\"name:latest"}'
        values: 1073741824x9 stale _ 1073741824x5 0x10
    alert_rule_test:
      - {eval_time: 1m, alertname: OllamaRunnerSwapping}
      - eval_time: 12m
        alertname: OllamaRunnerSwapping
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: 'odd"name:latest', severity: warning}
            exp_annotations:
              summary: A model has memory in swap.
              description: >-
                odd"name:latest on a:11480 has 1GiB in swap. First, run `ollama-exporter doctor` there for a
                change that fits.
              runbook_url: http://a:11480/runbooks#ollamarunnerswapping
      - {eval_time: 24m, alertname: OllamaRunnerSwapping}

  - name: a runner pages back in
    interval: 1m
    input_series:
      - series: ollama_runner_swap_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 2147483648x40
      - series: ollama_runner_major_faults_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x9 24000+24000x9 240000x20
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 32768x120
      - series: ollama_model_context_fit_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 16384x120
    alert_rule_test:
      - {eval_time: 12m, alertname: OllamaRunnerThrashing}
      - eval_time: 15m
        alertname: OllamaRunnerThrashing
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: critical}
            exp_annotations:
              summary: A model keeps reading its memory back from swap.
              description: >-
                llama3.1:8b on a:11480 takes 400 major page faults a second. It has 2GiB in swap. Its context
                is 32768 tokens. The largest that fits is 16384. First, run `ollama-exporter doctor` there for
                a change that fits. `ollama stop` on the model gives relief until its next request.
              runbook_url: http://a:11480/runbooks#ollamarunnerthrashing
      - {eval_time: 28m, alertname: OllamaRunnerThrashing}

  - name: faults with nothing in swap, and a burst during a load
    interval: 1m
    input_series:
      - series: ollama_runner_swap_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x20
      - series: ollama_runner_major_faults_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0+24000x20
      - series: ollama_runner_swap_bytes{job="llm", instance="a:11480", model="b:latest"}
        values: 1073741824x20
      - series: ollama_runner_major_faults_total{job="llm", instance="a:11480", model="b:latest"}
        values: 0x5 900000x15
    alert_rule_test:
      - {eval_time: 8m, alertname: OllamaRunnerThrashing}
      - {eval_time: 9m, alertname: OllamaRunnerThrashing}
      - {eval_time: 10m, alertname: OllamaRunnerThrashing}
      - {eval_time: 12m, alertname: OllamaRunnerThrashing}

  - name: memory is low for ten minutes
    interval: 1m
    input_series:
      - series: ollama_memory_available_bytes{job="llm", instance="a:11480"}
        values: 1073741824x9 536870912x9 4294967296x20
      - series: ollama_memory_reserve_bytes{job="llm", instance="a:11480"}
        values: 1073741824x40
      - series: ollama_memory_limit_bytes{job="llm", instance="a:11480"}
        values: 17179869184x120
      - series: ollama_runner_anonymous_memory_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 13958643712x40
      - series: ollama_runner_anonymous_memory_bytes{job="llm", instance="a:11480", model="b:latest"}
        values: 1073741824x40
    alert_rule_test:
      - {eval_time: 14m, alertname: OllamaMemoryLow}
      - eval_time: 15m
        alertname: OllamaMemoryLow
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", severity: warning}
            exp_annotations:
              summary: Ollama has almost no memory left.
              description: >-
                Ollama on a:11480 has 512MiB left of 16GiB, less than the reserve of 1GiB. b:latest holds
                1GiB. llama3.1:8b holds 13GiB. First, run `ollama-exporter doctor` there to see what holds the
                memory.
              runbook_url: http://a:11480/runbooks#ollamamemorylow
      - {eval_time: 26m, alertname: OllamaMemoryLow}

  - name: a steady leak
    interval: 1m
    input_series:
      - series: ollama_memory_available_bytes{job="llm", instance="a:11480"}
        values: 6442450944-67108864x64 8589934592x30
      - series: ollama_memory_limit_bytes{job="llm", instance="a:11480"}
        values: 17179869184x120
      - series: ollama_model_loaded{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 1x95
      - series: ollama_runner_anonymous_memory_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 11811160064x95
    alert_rule_test:
      - {eval_time: 46m, alertname: OllamaMemoryExhaustionPredicted}
      - eval_time: 48m
        alertname: OllamaMemoryExhaustionPredicted
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", severity: warning}
            exp_annotations:
              summary: Ollama's memory will run out within two hours.
              description: >-
                At the present rate, Ollama on a:11480 runs out of memory in 48m 0s. 3GiB is left. llama3.1:8b
                holds 11GiB. First, find what is growing on the Host memory panel, or run `ollama-exporter
                doctor` there.
              runbook_url: http://a:11480/runbooks#ollamamemoryexhaustionpredicted
      - {eval_time: 72m, alertname: OllamaMemoryExhaustionPredicted}

  - name: one large step
    interval: 1m
    input_series:
      - series: ollama_memory_available_bytes{job="llm", instance="a:11480"}
        values: 15032385536x19 2147483648x40
      - series: ollama_memory_limit_bytes{job="llm", instance="a:11480"}
        values: 17179869184x120
    alert_rule_test:
      - {eval_time: 25m, alertname: OllamaMemoryExhaustionPredicted}
      - {eval_time: 30m, alertname: OllamaMemoryExhaustionPredicted}
      - {eval_time: 35m, alertname: OllamaMemoryExhaustionPredicted}
      - {eval_time: 38m, alertname: OllamaMemoryExhaustionPredicted}

  - name: three loads in a row
    interval: 1m
    input_series:
      - series: ollama_memory_available_bytes{job="llm", instance="a:11480"}
        values: 4294967296x19 3221225472x7 2147483648x7 1178599424x30
      - series: ollama_memory_limit_bytes{job="llm", instance="a:11480"}
        values: 17179869184x120
      - series: ollama_model_loaded{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x20 1x46
      - series: ollama_model_loaded{job="llm", instance="a:11480", model="b:latest"}
        values: _x28 1x38
      - series: ollama_model_loaded{job="llm", instance="a:11480", model="c:latest"}
        values: _x36 1x30
    alert_rule_test:
      - {eval_time: 36m, alertname: OllamaMemoryExhaustionPredicted}
      - {eval_time: 40m, alertname: OllamaMemoryExhaustionPredicted}
      - {eval_time: 44m, alertname: OllamaMemoryExhaustionPredicted}

  - name: an idle container of 600 MiB
    interval: 1m
    input_series:
      - series: ollama_memory_available_bytes{job="llm", instance="a:11480"}
        values: 576716800x20
      - series: ollama_memory_limit_bytes{job="llm", instance="a:11480"}
        values: 629145600x20
      - series: ollama_memory_reserve_bytes{job="llm", instance="a:11480"}
        values: 62914560x20
    alert_rule_test:
      - {eval_time: 20m, alertname: OllamaMemoryLow}

  - name: two growing caches together threaten what is left above the reserve
    interval: 1m
    input_series:
      - series: ollama_runner_prompt_cache_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 3221225472x40
      - series: ollama_runner_prompt_cache_growth_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 3221225472x40
      - series: ollama_runner_prompt_cache_bytes{job="llm", instance="a:11480", model="b:latest"}
        values: _x10 2147483648x9 stale
      - series: ollama_runner_prompt_cache_growth_bytes{job="llm", instance="a:11480", model="b:latest"}
        values: _x10 2147483648x9 stale
      - series: ollama_memory_available_bytes{job="llm", instance="a:11480"}
        values: 5905580032x40
      - series: ollama_memory_reserve_bytes{job="llm", instance="a:11480"}
        values: 1073741824x40
    alert_rule_test:
      - {eval_time: 11m, alertname: OllamaPromptCacheCanExceedMemory}
      - eval_time: 12m
        alertname: OllamaPromptCacheCanExceedMemory
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", severity: warning}
            exp_annotations:
              summary: The prompt caches may grow past the memory that is left.
              description: >-
                The prompt caches on a:11480 may soon grow by another 5GiB, and only 5.5GiB is left. That of
                b:latest holds 2GiB. That of llama3.1:8b holds 3GiB. First, run `ollama-exporter doctor` there
                for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamapromptcachecanexceedmemory
      - {eval_time: 26m, alertname: OllamaPromptCacheCanExceedMemory}

  - name: an empty cache, however little is left
    interval: 1m
    input_series:
      - series: ollama_runner_prompt_cache_limit_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 8589934592x20
      - series: ollama_runner_prompt_cache_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x20
      - series: ollama_runner_prompt_cache_growth_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x20
      - series: ollama_memory_available_bytes{job="llm", instance="a:11480"}
        values: 4294967296x9 536870912x10
      - series: ollama_memory_reserve_bytes{job="llm", instance="a:11480"}
        values: 1073741824x20
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaPromptCacheCanExceedMemory}
      - {eval_time: 20m, alertname: OllamaPromptCacheCanExceedMemory}
