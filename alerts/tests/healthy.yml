# A healthy day fires nothing. The busy servers have a model loaded from 8:00 to 11:00 and from 13:00 to 17:00.
rule_files: [../ollama.rules.yml]
evaluation_interval: 1m
tests:
  - name: a CPU-only host, with a little idle memory in swap and a model that expires and returns all evening
    interval: 1m
    input_series:
      - series: up{job="llm", instance="a:11480"}
        values: 1x1440
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x1440
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: 0+60x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="api"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="processes"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="memory"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="journal"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="kernel"}
        values: 1x1440
      - series: ollama_server_gpus{job="llm", instance="a:11480"}
        values: 0x1440
      - series: ollama_server_gpu_lost{job="llm", instance="a:11480"}
        values: 0x1440
      - series: ollama_runners_orphaned{job="llm", instance="a:11480"}
        values: 0x1440
      - series: ollama_model_disk_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 4900000000x1440
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/chat", code="503"}
        values: 0x1440
      - series: ollama_memory_reserve_bytes{job="llm", instance="a:11480"}
        values: 1073741824x1440
      - series: ollama_memory_limit_bytes{job="llm", instance="a:11480"}
        values: 17179869184x1440
      - series: ollama_memory_available_bytes{job="llm", instance="a:11480"}
        values: 11811160064x479 3758096384-1048576x179 11811160064x119 3758096384-1048576x239 11811160064x420
      - series: ollama_model_loaded{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 1x179 stale _x119 1x239 stale
      - series: ollama_runner_up{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 1x179 stale _x119 1x239 stale
      - series: ollama_runner_stuck{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 0x179 stale _x119 0x239 stale
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 8192x179 stale _x119 8192x239 stale
      - series: ollama_model_context_configured_tokens{job="llm", instance="a:11480", model="llama3.1:8b", source="server"}
        values: _x480 8192x179 stale _x119 8192x239 stale
      - series: ollama_model_kv_cache_expected_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 1073741824x179 stale _x119 1073741824x239 stale
      - series: ollama_model_kv_cache_exact{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 1x179 stale _x119 1x239 stale
      - series: ollama_model_gpu_ratio{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 0x179 stale _x119 0x239 stale
      - series: ollama_runner_swap_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 20971520x179 stale _x119 20971520x239 stale
      - series: ollama_model_kv_cache_allocated_bytes{job="llm", instance="a:11480", model="llama3.1:8b", device="CPU"}
        values: _x480 1127428915x179 stale _x119 1127428915x239 stale
      - series: ollama_runner_major_faults_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 0 80000+5x178 stale _x119 0 80000+5x238 stale
      - series: ollama_model_loads_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x479 1x299 2x299 3x5 4x5 5x5 6x5 7x5 8x5 9x5 10x5 11x5 12x5 13x5 14x5 14x288
      - series: ollama_model_context_changes_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x1440
    promql_expr_test:
      - {eval_time: 24h, expr: 'count_over_time(ALERTS{alertstate="firing"}[25h])', exp_samples: []}

  - name: a GPU host whose prompt cache fills to its ceiling, with a kill and a cut from last week
    interval: 1m
    input_series:
      - series: up{job="llm", instance="a:11480"}
        values: 1x1440
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x1440
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: 0+60x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="api"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="processes"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="memory"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="gpu"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="journal"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="kernel"}
        values: 1x1440
      - series: ollama_server_gpus{job="llm", instance="a:11480"}
        values: 1x1440
      - series: ollama_server_gpu_lost{job="llm", instance="a:11480"}
        values: 0x1440
      - series: ollama_runners_orphaned{job="llm", instance="a:11480"}
        values: 0x1440
      - series: ollama_model_disk_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 4900000000x1440
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/chat", code="503"}
        values: 0x1440
      - series: ollama_memory_reserve_bytes{job="llm", instance="a:11480"}
        values: 1073741824x1440
      - series: ollama_memory_limit_bytes{job="llm", instance="a:11480"}
        values: 34359738368x1440
      - series: ollama_memory_available_bytes{job="llm", instance="a:11480"}
        values: 23622320128x479 21474836480-268435456x32 12884901888x146 23622320128x119 21474836480-268435456x32 12884901888x206 23622320128x420
      - series: ollama_model_loaded{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 1x179 stale _x119 1x239 stale
      - series: ollama_runner_up{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 1x179 stale _x119 1x239 stale
      - series: ollama_runner_stuck{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 0x179 stale _x119 0x239 stale
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 8192x179 stale _x119 8192x239 stale
      - series: ollama_model_context_configured_tokens{job="llm", instance="a:11480", model="llama3.1:8b", source="server"}
        values: _x480 8192x179 stale _x119 8192x239 stale
      - series: ollama_model_kv_cache_expected_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 1073741824x179 stale _x119 1073741824x239 stale
      - series: ollama_model_kv_cache_exact{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 1x179 stale _x119 1x239 stale
      - series: ollama_model_gpu_ratio{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 1x179 stale _x119 1x239 stale
      - series: ollama_runner_swap_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 0x179 stale _x119 0x239 stale
      - series: ollama_runner_prompt_cache_limit_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 8589934592x179 stale _x119 8589934592x239 stale
      - series: ollama_model_kv_cache_allocated_bytes{job="llm", instance="a:11480", model="llama3.1:8b", device="CUDA0"}
        values: _x480 1073741824x179 stale _x119 1073741824x239 stale
      - series: ollama_runner_prompt_cache_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 0+268435456x32 8589934592x146 stale _x119 0+268435456x32 8589934592x206 stale
      - series: ollama_runner_prompt_cache_growth_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x480 0+268435456x16 4026531840-268435456x15 0x146 stale _x119 0+268435456x16 4026531840-268435456x15 0x206 stale
      - series: ollama_context_fill_ratio_count{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x479 0+3x540 1620x419
      - series: ollama_context_fill_ratio_bucket{job="llm", instance="a:11480", model="llama3.1:8b", le="0.9"}
        values: 0x479 0+3x540 1620x419
      - series: ollama_model_loads_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x479 1x299 2x660
      - series: ollama_oom_kill_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b", killer="cgroup"}
        values: -500000x1440
      - series: ollama_prompt_truncation_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: -500000x1440
    promql_expr_test:
      - {eval_time: 24h, expr: 'count_over_time(ALERTS{alertstate="firing"}[25h])', exp_samples: []}

  - name: an idle server
    interval: 1m
    input_series:
      - series: up{job="llm", instance="a:11480"}
        values: 1x1440
      - series: ollama_up{job="llm", instance="a:11480"}
        values: 1x1440
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: 0+60x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="api"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="processes"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="memory"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="journal"}
        values: 1x1440
      - series: ollama_exporter_source_up{job="llm", instance="a:11480", source="kernel"}
        values: 1x1440
      - series: ollama_server_gpus{job="llm", instance="a:11480"}
        values: 0x1440
      - series: ollama_server_gpu_lost{job="llm", instance="a:11480"}
        values: 0x1440
      - series: ollama_runners_orphaned{job="llm", instance="a:11480"}
        values: 0x1440
      - series: ollama_model_disk_bytes{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 4900000000x1440
      - series: ollama_api_requests_total{job="llm", instance="a:11480", path="/api/chat", code="503"}
        values: 0x1440
      - series: ollama_memory_reserve_bytes{job="llm", instance="a:11480"}
        values: 1073741824x1440
      - series: ollama_memory_limit_bytes{job="llm", instance="a:11480"}
        values: 4294967296x1440
      - series: ollama_memory_available_bytes{job="llm", instance="a:11480"}
        values: 3221225472x1440
      - series: ollama_model_loads_total{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 0x1440
    promql_expr_test:
      - {eval_time: 24h, expr: 'count_over_time(ALERTS{alertstate="firing"}[25h])', exp_samples: []}
