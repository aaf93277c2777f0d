# Run with: promtool test rules alerts/tests/*.yml
rule_files: [../ollama.rules.yml]
evaluation_interval: 1m
tests:
  - name: a model's first prompt nearly fills it, and the proxy saw the same prompt
    interval: 1m
    input_series:
      - series: ollama_model_disk_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 4900000000x60
      - series: ollama_context_fill_ratio_count{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x10 1x50
      - series: ollama_context_fill_ratio_bucket{job="llm", instance="a:11480", model="llama3.1:8b", le="0.9"}
        values: _x10 0x50
      - series: ollama_proxy_context_fill_ratio_count{job="llm", instance="a:11480", model="llama3.1:8b", endpoint="/api/chat"}
        values: _x10 1x50
      - series: ollama_proxy_context_fill_ratio_bucket{job="llm", instance="a:11480", model="llama3.1:8b", endpoint="/api/chat", le="0.9"}
        values: _x10 0x50
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 32768x120
      - series: ollama_model_context_fit_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 16384x120
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaContextNearlyFull}
      - eval_time: 10m
        alertname: OllamaContextNearlyFull
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: Prompts fill over 90% of a model's context.
              description: >-
                About 1 of the prompts to llama3.1:8b on a:11480 in the last 30 minutes filled over 90% of its
                context. Its context is 32768 tokens. The largest that fits is 16384. First, run
                `ollama-exporter doctor` there for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamacontextnearlyfull
      - {eval_time: 41m, alertname: OllamaContextNearlyFull}

  - name: only the proxy sees the fill
    interval: 1m
    input_series:
      - series: ollama_model_disk_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 4900000000x60
      - series: ollama_proxy_context_fill_ratio_count{job="llm", instance="a:11480", model="llama3.1:8b", endpoint="/api/chat"}
        values: 5x9 8x50
      - series: ollama_proxy_context_fill_ratio_bucket{job="llm", instance="a:11480", model="llama3.1:8b", endpoint="/api/chat", le="0.9"}
        values: 5x9 6x50
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaContextNearlyFull}
      - eval_time: 15m
        alertname: OllamaContextNearlyFull
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: Prompts fill over 90% of a model's context.
              description: >-
                About 2 of the prompts to llama3.1:8b on a:11480 in the last 30 minutes filled over 90% of its
                context. First, run `ollama-exporter doctor` there for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamacontextnearlyfull
      - {eval_time: 41m, alertname: OllamaContextNearlyFull}

  - name: full prompts from before Prometheus looked, and small ones since
    interval: 1m
    input_series:
      - series: ollama_model_disk_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 4900000000x60
      - series: ollama_context_fill_ratio_count{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 7+3x40
      - series: ollama_context_fill_ratio_bucket{job="llm", instance="a:11480", model="llama3.1:8b", le="0.9"}
        values: 0+3x40
    alert_rule_test:
      - {eval_time: 1m, alertname: OllamaContextNearlyFull}
      - {eval_time: 5m, alertname: OllamaContextNearlyFull}
      - {eval_time: 35m, alertname: OllamaContextNearlyFull}

  - name: a front end sends its own num_ctx
    interval: 1m
    input_series:
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 32768x9 2048x9 32768x20
      - series: ollama_model_context_configured_tokens{job="llm", instance="a:11480", model="llama3.1:8b", source="server"}
        values: 32768x40
      - series: ollama_proxy_context_requested_tokens{job="llm", instance="a:11480", model="llama3.1:8b", client="open-webui"}
        values: _x10 2048x30
    alert_rule_test:
      - {eval_time: 11m, alertname: OllamaContextOverridden}
      - eval_time: 12m
        alertname: OllamaContextOverridden
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: A request loaded a model with a context of its own.
              description: >-
                llama3.1:8b on a:11480 runs with a context of 2048, not the configured 32768 (server). The
                client open-webui asked for 2048. First, run `ollama-exporter doctor` there to see who asked
                for it.
              runbook_url: http://a:11480/runbooks#ollamacontextoverridden
      - {eval_time: 26m, alertname: OllamaContextOverridden}

  - name: two clients alternate two contexts
    interval: 1m
    input_series:
      - series: ollama_model_context_changes_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x9 1x9 2x9 3x80
      - series: ollama_model_loads_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 1x9 2x9 3x9 4x80
    alert_rule_test:
      - {eval_time: 31m, alertname: OllamaModelReloading}
      - eval_time: 32m
        alertname: OllamaModelReloading
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: A model is being loaded again and again.
              description: >-
                llama3.1:8b on a:11480 keeps reloading. It was loaded about 3 times in the last hour. About 3
                of its loads changed the context. First, run `ollama-exporter doctor` there to see what causes
                the loads.
              runbook_url: http://a:11480/runbooks#ollamamodelreloading
      - {eval_time: 76m, alertname: OllamaModelReloading}

  - name: two models evict each other
    interval: 1m
    input_series:
      - series: ollama_model_loads_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x59 1+1x9 10x30
      - series: ollama_model_context_changes_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x100
    alert_rule_test:
      - {eval_time: 63m, alertname: OllamaModelReloading}
      - eval_time: 69m
        alertname: OllamaModelReloading
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: A model is being loaded again and again.
              description: >-
                llama3.1:8b on a:11480 keeps reloading. It was loaded about 10 times in the last hour. First,
                run `ollama-exporter doctor` there to see what causes the loads.
              runbook_url: http://a:11480/runbooks#ollamamodelreloading
      - {eval_time: 85m, alertname: OllamaModelReloading}

  - name: q8_0 falls back to f16
    interval: 1m
    input_series:
      - series: ollama_model_kv_cache_quantization_ignored{job="llm", instance="a:11480", model="llama3.1:8b", requested="q8_0"}
        values: _x10 1x9 stale
      - series: ollama_model_kv_cache_allocated_bytes{job="llm", instance="a:11480", model="llama3.1:8b", device="CUDA0"}
        values: 3221225472x20
      - series: ollama_model_kv_cache_allocated_bytes{job="llm", instance="a:11480", model="llama3.1:8b", device="CPU"}
        values: 1073741824x20
    alert_rule_test:
      - {eval_time: 11m, alertname: OllamaKVCacheQuantizationIgnored}
      - eval_time: 12m
        alertname: OllamaKVCacheQuantizationIgnored
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", requested: q8_0, severity: warning}
            exp_annotations:
              summary: Ollama did not apply the KV cache type that it was given.
              description: >-
                llama3.1:8b on a:11480 has an f16 KV cache of 4GiB, although q8_0 was asked for. First, run
                `ollama-exporter doctor` there for the reason.
              runbook_url: http://a:11480/runbooks#ollamakvcachequantizationignored
      - {eval_time: 26m, alertname: OllamaKVCacheQuantizationIgnored}

  - name: a cache on two devices goes from 5% to 25% over
    interval: 1m
    input_series:
      - series: ollama_model_kv_cache_expected_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 4294967296x40
      - series: ollama_model_kv_cache_exact{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 1x9 0x9 1x20
      - series: ollama_model_kv_cache_mispredicted{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x9 1x9 0x20
      - series: ollama_model_kv_cache_allocated_bytes{job="llm", instance="a:11480", model="llama3.1:8b", device="CUDA0"}
        values: 4294967296x40
      - series: ollama_model_kv_cache_allocated_bytes{job="llm", instance="a:11480", model="llama3.1:8b", device="CPU"}
        values: 209715200x9 1073741824x9 0x20
    alert_rule_test:
      - {eval_time: 11m, alertname: OllamaKVCacheLargerThanExpected}
      - eval_time: 12m
        alertname: OllamaKVCacheLargerThanExpected
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: A KV cache is over 10% larger than its settings explain.
              description: >-
                llama3.1:8b on a:11480 allocated a KV cache of 5GiB, where 4GiB was expected. First, check
                with `ollama-exporter plan` that the model still fits.
              runbook_url: http://a:11480/runbooks#ollamakvcachelargerthanexpected
      - {eval_time: 26m, alertname: OllamaKVCacheLargerThanExpected}

  - name: the expected size is only an estimate
    interval: 1m
    input_series:
      - series: ollama_model_kv_cache_expected_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 1073741824x10
      - series: ollama_model_kv_cache_exact{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x10
      - series: ollama_model_kv_cache_mispredicted{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x10
      - series: ollama_model_kv_cache_allocated_bytes{job="llm", instance="a:11480", model="llama3.1:8b", device="CPU"}
        values: 2147483648x10
    alert_rule_test:
      - {eval_time: 10m, alertname: OllamaKVCacheLargerThanExpected}

  - name: a full embedding is not a nearly full context
    interval: 1m
    input_series:
      - series: ollama_model_disk_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 4900000000x20
      - series: ollama_proxy_context_fill_ratio_count{job="llm", instance="a:11480", model="llama3.1:8b", endpoint="/api/embed"}
        values: 0+1x20
      - series: ollama_proxy_context_fill_ratio_bucket{job="llm", instance="a:11480", model="llama3.1:8b", endpoint="/api/embed", le="0.9"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 15m, alertname: OllamaContextNearlyFull}

  - name: a crash loop is not a reload problem
    interval: 1m
    input_series:
      - series: ollama_model_loads_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0+1x20
      - series: ollama_runner_crashes_total{job="llm", instance="a:11480", model="llama3.1:8b", reason="assertion"}
        values: 0+1x20
      - series: ollama_runner_crashes_total{job="llm", instance="a:11480", model="llama3.1:8b", reason="other"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 15m, alertname: OllamaModelReloading}

  - name: one crash does not excuse a storm of loads
    interval: 1m
    input_series:
      - series: ollama_model_loads_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x59 1+1x9 10x30
      - series: ollama_runner_crashes_total{job="llm", instance="a:11480", model="llama3.1:8b", reason="other"}
        values: 0x62 1x37
    alert_rule_test:
      - {eval_time: 63m, alertname: OllamaModelReloading}
      - eval_time: 69m
        alertname: OllamaModelReloading
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: A model is being loaded again and again.
              description: >-
                llama3.1:8b on a:11480 keeps reloading. It was loaded about 10 times in the last hour. First,
                run `ollama-exporter doctor` there to see what causes the loads.
              runbook_url: http://a:11480/runbooks#ollamamodelreloading
      - {eval_time: 85m, alertname: OllamaModelReloading}

  - name: an automatic context is lowered
    interval: 1m
    input_series:
      - series: ollama_model_context_reduced_from_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x10 262144x9 stale
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 32768x70
      - series: ollama_model_context_fit_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 65536x70
    alert_rule_test:
      - {eval_time: 11m, alertname: OllamaContextReduced}
      - eval_time: 12m
        alertname: OllamaContextReduced
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: Ollama lowered a context after running out of memory.
              description: >-
                llama3.1:8b on a:11480 did not load with the automatic context of 262144, so Ollama lowered
                it. Its context is 32768 tokens. The largest that fits is 65536. First, run `ollama-exporter
                doctor` there for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamacontextreduced
      - {eval_time: 26m, alertname: OllamaContextReduced}
