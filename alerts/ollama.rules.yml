# Alerts for prometheus-ollama-exporter. They need Prometheus 2.42 or later, and work under any job name.
# docs/alerts.md explains the thresholds and how to point runbook_url at a copy of your own.
#
# A description looks its figures up with `range query`, so that a figure which the exporter cannot see
# drops its sentence and nothing else.
groups:
  - name: ollama.events
    rules:
      # Kills, cuts and failed loads fire for 30 minutes from when Prometheus learns of them. An event later
      # than this poll is news, even if it happened hours ago while the exporter or Prometheus was down.
      - record: instance:ollama_exporter_last_poll_timestamp_seconds:offset30m
        expr: max by (job, instance) (last_over_time(ollama_exporter_last_poll_timestamp_seconds[1d] offset 30m))

  - name: ollama.memory
    rules:
      - alert: OllamaOOMKilled
        expr: |
          floor(
            max_over_time(ollama_oom_kill_last_timestamp_seconds[30m]) > time() - 30 * 60
            or ollama_oom_kill_last_timestamp_seconds
              > on (job, instance) group_left instance:ollama_exporter_last_poll_timestamp_seconds:offset30m
          )
        labels:
          severity: critical
        annotations:
          summary: Ollama was killed for lack of memory.
          description: >-
            {{ $server := printf "{job=%q,instance=%q}" $labels.job $labels.instance -}}
            Ollama on {{ $labels.instance }} was killed for lack of memory at {{ $value | humanizeTimestamp }}
            (model: {{ $labels.model }}, killer: {{ $labels.killer }}).
            {{- range query (print "ollama_memory_limit_bytes" $server) }}
            It may use {{ .Value | humanize1024 }}B.{{ end }}
            {{- range query (print "ollama_up" $server " == 0") }} It is not answering now.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamaoomkilled

      - alert: OllamaRunnerSwapping
        expr: ollama_runner_swap_bytes > 64 * 2^20
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A model has memory in swap.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            {{ $labels.model }} on {{ $labels.instance }} has {{ $value | humanize1024 }}B in swap.
            {{- range query (print "ollama_model_context_tokens" $model) }}
            Its context is {{ .Value | printf "%.0f" }} tokens.{{ end }}
            {{- range query (print "ollama_model_context_fit_tokens" $model) }}
            The largest that fits is {{ .Value | printf "%.0f" }}.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamarunnerswapping

      # A load faults in a burst. `for` is longer than the window, so that only lasting paging fires.
      - alert: OllamaRunnerThrashing
        expr: rate(ollama_runner_major_faults_total[2m]) > 100 and ollama_runner_swap_bytes > 64 * 2^20
        for: 3m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: A model keeps reading its memory back from swap.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            {{ $labels.model }} on {{ $labels.instance }} takes {{ $value | printf "%.0f" }} major page faults a second.
            {{- range query (print "ollama_runner_swap_bytes" $model) }}
            It has {{ .Value | humanize1024 }}B in swap.{{ end }}
            {{- range query (print "ollama_model_context_tokens" $model) }}
            Its context is {{ .Value | printf "%.0f" }} tokens.{{ end }}
            {{- range query (print "ollama_model_context_fit_tokens" $model) }}
            The largest that fits is {{ .Value | printf "%.0f" }}.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamarunnerthrashing

      - alert: OllamaMemoryLow
        expr: ollama_memory_available_bytes < 2^30
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: Ollama has less than 1 GiB of memory left.
          description: >-
            {{ $server := printf "{job=%q,instance=%q}" $labels.job $labels.instance -}}
            Ollama on {{ $labels.instance }} has {{ $value | humanize1024 }}B left
            {{- range query (print "ollama_memory_limit_bytes" $server) }} of {{ .Value | humanize1024 }}B{{ end }}.
            {{- range query (print "ollama_runner_anonymous_memory_bytes" $server) | sortByLabel "model" }}
            {{ .Labels.model }} holds {{ .Value | humanize1024 }}B.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamamemorylow

      # A step is not a trend. `for` outlasts the window, so one step cannot fire, and loads are left out, so
      # several in a row cannot either.
      - alert: OllamaMemoryExhaustionPredicted
        expr: |
          ollama_memory_available_bytes / -(deriv(ollama_memory_available_bytes[10m]) < 0) < 2 * 3600
          unless ollama_memory_available_bytes > ollama_memory_limit_bytes / 4
          unless on (job, instance) (
            (ollama_model_loaded == 1 unless ollama_model_loaded offset 10m == 1)
            or changes(ollama_model_context_tokens[10m]) > 0
          )
        for: 15m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: Ollama's memory will run out within two hours.
          description: >-
            {{ $server := printf "{job=%q,instance=%q}" $labels.job $labels.instance -}}
            At the present rate, Ollama on {{ $labels.instance }} runs out of memory in {{ $value | humanizeDuration }}.
            {{- range query (print "ollama_memory_available_bytes" $server) }}
            {{ .Value | humanize1024 }}B is left.{{ end }}
            {{- range query (print "ollama_runner_anonymous_memory_bytes" $server) | sortByLabel "model" }}
            {{ .Labels.model }} holds {{ .Value | humanize1024 }}B.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamamemoryexhaustionpredicted

      # Where the log does not say what a cache holds, it is at most the runner's anonymous memory.
      - alert: OllamaPromptCacheCanExceedMemory
        expr: |
          sum without (model) (
            clamp_min(ollama_runner_prompt_cache_limit_bytes - ollama_runner_prompt_cache_bytes, 0)
            or clamp_min(ollama_runner_prompt_cache_limit_bytes - ollama_runner_anonymous_memory_bytes, 0)
          ) > ollama_memory_available_bytes
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: The prompt caches may grow past the memory that is left.
          description: >-
            {{ $server := printf "{job=%q,instance=%q}" $labels.job $labels.instance -}}
            The prompt caches on {{ $labels.instance }} may grow
            {{ if gt $value 1e18 }}without limit{{ else }}by another {{ $value | humanize1024 }}B{{ end }}
            {{- range query (print "ollama_memory_available_bytes" $server) }},
            and only {{ .Value | humanize1024 }}B is left{{ end }}.
            {{- range query (print "ollama_runner_prompt_cache_limit_bytes" $server " < Inf") | sortByLabel "model" }}
            The ceiling for {{ .Labels.model }} is {{ .Value | humanize1024 }}B.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamapromptcachecanexceedmemory

  - name: ollama.context
    rules:
      - alert: OllamaPromptTruncated
        expr: |
          floor(
            max_over_time(ollama_prompt_truncation_last_timestamp_seconds[30m]) > time() - 30 * 60
            or ollama_prompt_truncation_last_timestamp_seconds
              > on (job, instance) group_left instance:ollama_exporter_last_poll_timestamp_seconds:offset30m
          )
        labels:
          severity: warning
          input: prompt
        annotations:
          summary: Ollama cut a prompt without telling the client.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            A prompt
            {{- range query (print "ollama_prompt_truncation_last_prompt_tokens" $model) }}
            of {{ .Value | printf "%.0f" }} tokens{{ end }}
            to {{ $labels.model }} on {{ $labels.instance }} was cut at {{ $value | humanizeTimestamp }}.
            {{- range query (print "ollama_prompt_truncation_last_needed_context_tokens" $model) }}
            A context of {{ .Value | printf "%.0f" }} would have held it.{{ end }}
            {{- range query (print "ollama_model_context_tokens" $model) }}
            Its context is {{ .Value | printf "%.0f" }} tokens.{{ end }}
            {{- range query (print "ollama_model_context_fit_tokens" $model) }}
            The largest that fits is {{ .Value | printf "%.0f" }}.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamaprompttruncated

      - alert: OllamaPromptTruncated
        expr: |
          floor(
            max_over_time(ollama_chat_truncation_last_timestamp_seconds[30m]) > time() - 30 * 60
            or ollama_chat_truncation_last_timestamp_seconds
              > on (job, instance) group_left instance:ollama_exporter_last_poll_timestamp_seconds:offset30m
          )
        labels:
          severity: warning
          input: chat_history
        annotations:
          summary: Ollama dropped chat history without telling the client.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            A chat with {{ $labels.model }} on {{ $labels.instance }} lost its oldest messages
            at {{ $value | humanizeTimestamp }}.
            {{- range query (print "ollama_model_context_tokens" $model) }}
            Its context is {{ .Value | printf "%.0f" }} tokens.{{ end }}
            {{- range query (print "ollama_model_context_fit_tokens" $model) }}
            The largest that fits is {{ .Value | printf "%.0f" }}.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamaprompttruncated

      # Subtracting before increase() keeps the count exact: two series are not extrapolated alike. The zero
      # for each installed model lets its first such prompt count.
      - record: model:ollama_context_fill_ratio:count_over_90
        expr: |
          ollama_context_fill_ratio_count - ignoring (le) ollama_context_fill_ratio_bucket{le="0.9"}
          or 0 * ollama_model_disk_bytes

      - record: model:ollama_proxy_context_fill_ratio:count_over_90
        expr: |
          sum without (endpoint) (
            ollama_proxy_context_fill_ratio_count - ignoring (le) ollama_proxy_context_fill_ratio_bucket{le="0.9"}
          )
          or 0 * ollama_model_disk_bytes

      - alert: OllamaContextNearlyFull
        expr: |
          floor(increase(model:ollama_context_fill_ratio:count_over_90[30m])) > 0
          or floor(increase(model:ollama_proxy_context_fill_ratio:count_over_90[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Prompts fill over 90% of a model's context.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            About {{ $value | printf "%.0f" }} of the prompts to {{ $labels.model }} on {{ $labels.instance }}
            in the last 30 minutes filled over 90% of its context.
            {{- range query (print "ollama_model_context_tokens" $model) }}
            Its context is {{ .Value | printf "%.0f" }} tokens.{{ end }}
            {{- range query (print "ollama_model_context_fit_tokens" $model) }}
            The largest that fits is {{ .Value | printf "%.0f" }}.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamacontextnearlyfull

      - alert: OllamaContextOverridden
        expr: ollama_model_context_tokens != ignoring (source) ollama_model_context_configured_tokens
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A request loaded a model with a context of its own.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            {{ $labels.model }} on {{ $labels.instance }} runs with a context of {{ $value | printf "%.0f" }}
            {{- range query (print "ollama_model_context_configured_tokens" $model) }},
            not the configured {{ .Value | printf "%.0f" }} ({{ .Labels.source }}){{ end }}.
            {{- range query (print "ollama_proxy_context_requested_tokens" $model) | sortByLabel "client" }}
            The client {{ .Labels.client }} asked for {{ .Value | printf "%.0f" }}.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamacontextoverridden

      # The default keep-alive of 5 minutes allows three loads in 10 minutes at the most.
      - alert: OllamaModelReloading
        expr: |
          increase(ollama_model_context_changes_total[1h]) >= 3
          or increase(ollama_model_loads_total[10m]) >= 5
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A model is being loaded again and again.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            {{ $labels.model }} on {{ $labels.instance }} keeps reloading.
            {{- range query (print "floor(increase(ollama_model_loads_total" $model "[1h])) > 0") }}
            It was loaded about {{ .Value | printf "%.0f" }} times in the last hour.{{ end }}
            {{- range query (print "floor(increase(ollama_model_context_changes_total" $model "[1h])) > 0") }}
            About {{ .Value | printf "%.0f" }} of its loads changed the context.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamamodelreloading

      - alert: OllamaKVCacheQuantizationIgnored
        expr: ollama_model_kv_cache_quantization_ignored == 1
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: Ollama did not apply the KV cache type that it was given.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            {{ $labels.model }} on {{ $labels.instance }} has an f16 KV cache
            {{- range query (print "sum(ollama_model_kv_cache_allocated_bytes" $model ")") }}
            of {{ .Value | humanize1024 }}B{{ end }}, although {{ $labels.requested }} was asked for.
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamakvcachequantizationignored

      # The log's rounding accounts for up to 5%, and an expected size that is an estimate proves nothing.
      - alert: OllamaKVCacheLargerThanExpected
        expr: |
          sum without (device) (ollama_model_kv_cache_allocated_bytes) > 1.1 * (ollama_model_kv_cache_expected_bytes > 0)
          unless ollama_model_kv_cache_exact == 0
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A KV cache is over 10% larger than its settings explain.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            {{ $labels.model }} on {{ $labels.instance }} allocated a KV cache of {{ $value | humanize1024 }}B
            {{- range query (print "ollama_model_kv_cache_expected_bytes" $model) }},
            where {{ .Value | humanize1024 }}B was expected{{ end }}.
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamakvcachelargerthanexpected

  - name: ollama.health
    rules:
      # The average also catches a server that answers for a moment between crashes.
      - alert: OllamaDown
        expr: avg_over_time(ollama_up[2m]) < 0.5
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: Ollama is not answering.
          description: >-
            Ollama on {{ $labels.instance }} answered {{ $value | humanizePercentage }} of the exporter's polls
            in the last 2 minutes.
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamadown

      # The targets that have been an exporter, whatever their job. The rule reads its own result, so it
      # remembers a target for as long as Prometheus is set to scrape it.
      - record: instance:ollama_up:ever_present
        expr: |
          group by (job, instance) (last_over_time(ollama_up[1d]) or last_over_time(instance:ollama_up:ever_present[1d]))
          and on (job, instance) up

      # Only the name of its job can tell that a target which never answered is an exporter.
      - alert: OllamaExporterDown
        expr: |
          up == 0 and on (job, instance) instance:ollama_up:ever_present
          or up{job=~"ollama|(prometheus-)?ollama[-_]exporter"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot scrape the exporter.
          description: >-
            The exporter on {{ $labels.instance }} has not answered for over 5 minutes.
            Its host may be down, and no other Ollama alert can start for it.
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamaexporterdown

      # A scrape serves the last snapshot, so polling that has stopped would otherwise look like good health.
      - alert: OllamaExporterBlind
        expr: |
          (ollama_exporter_source_up == 0 unless on (job, instance) ollama_up == 0)
          or label_replace(changes(ollama_exporter_last_poll_timestamp_seconds[5m]) == 0, "source", "poll", "", "")
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: The exporter cannot read one of its sources.
          description: >-
            The exporter on {{ $labels.instance }}
            {{ if eq $labels.source "poll" }}has stopped polling, and serves old values.
            {{- else }}cannot read its {{ $labels.source }} source, so the alerts that need it cannot fire.
            Its log gives the cause and the remedy.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamaexporterblind

      # The number of GPUs comes from the log. Without it, a model that is partly on a GPU proves that there is one.
      - alert: OllamaGPUSpill
        expr: |
          ollama_model_gpu_ratio < 0.95
          and on (job, instance) (ollama_server_gpus > 0 or ollama_model_gpu_ratio > 0)
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A model does not fit on the GPU, and runs partly on the CPU.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            Only {{ $value | humanizePercentage }} of {{ $labels.model }} on {{ $labels.instance }} is on the GPU.
            {{- range query (print "ollama_model_context_tokens" $model) }}
            Its context is {{ .Value | printf "%.0f" }} tokens.{{ end }}
            {{- range query (print "ollama_model_context_fit_tokens" $model) }}
            The largest that fits is {{ .Value | printf "%.0f" }}.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamagpuspill

      - alert: OllamaGPULost
        expr: ollama_server_gpu_lost == 1
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: Ollama is running without a GPU that it should have.
          description: >-
            {{ $server := printf "{job=%q,instance=%q}" $labels.job $labels.instance -}}
            Ollama on {{ $labels.instance }} has lost a GPU or cannot use it.
            {{- range query (print "ollama_server_gpus" $server) }} GPUs in use: {{ .Value }}.{{ end }}
            {{- range query (print "ollama_model_gpu_ratio" $server " == 0") | sortByLabel "model" }}
            {{ .Labels.model }} runs on the CPU.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamagpulost

      - alert: OllamaLoadFailing
        expr: |
          floor(
            max_over_time(ollama_model_load_failure_last_timestamp_seconds[30m]) > time() - 30 * 60
            or ollama_model_load_failure_last_timestamp_seconds
              > on (job, instance) group_left instance:ollama_exporter_last_poll_timestamp_seconds:offset30m
          )
        labels:
          severity: warning
        annotations:
          summary: A model failed to load.
          description: >-
            {{ $server := printf "{job=%q,instance=%q}" $labels.job $labels.instance -}}
            A model failed to load on {{ $labels.instance }} at {{ $value | humanizeTimestamp }}
            (reason: {{ $labels.reason }}).
            {{- range query (print "ollama_memory_available_bytes" $server) }}
            {{ .Value | humanize1024 }}B of host memory is available now.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamaloadfailing

      - alert: OllamaRunnerDead
        expr: ollama_runner_up == 0
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: Ollama lists a model whose runner has died.
          description: >-
            Ollama on {{ $labels.instance }} has listed {{ $labels.model }} as loaded for over 2 minutes
            since its runner process ended.
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamarunnerdead

      - alert: OllamaRunnerOrphaned
        expr: ollama_runners_orphaned > 0
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A runner that Ollama no longer lists is holding memory.
          description: >-
            {{ $labels.instance }} has had {{ $value }} runner {{ if eq $value 1.0 }}process{{ else }}processes{{ end }}
            with no loaded model for over 10 minutes.
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamarunnerorphaned

      - alert: OllamaRunnerStuck
        expr: ollama_runner_stuck == 1
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A model neither finishes a request nor unloads.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            {{ $labels.model }} on {{ $labels.instance }} has finished no request for over 10 minutes.
            {{- range query (print "time() - ollama_model_expiry_timestamp_seconds" $model) }}
            It was due to unload {{ .Value | humanizeDuration }} ago.{{ end }}
            {{- range query (print "rate(ollama_runner_cpu_seconds_total" $model "[5m])") }}
            Its runner uses {{ .Value | printf "%.1f" }} CPU cores.{{ end }}
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamarunnerstuck

      # The proxy has no series for a status until it has passed one on. The zero lets the first burst count.
      - record: instance:ollama_proxy_requests:sum_503
        expr: |
          sum without (model, endpoint, code) (ollama_proxy_requests_total{
            code="503",
            endpoint=~"/api/(chat|generate|embed|embeddings)|/v1/(chat/completions|completions|embeddings|responses|messages|audio/transcriptions)"
          })
          or 0 * ollama_up

      # Only requests that run a model wait in the queue.
      - alert: OllamaQueueFull
        expr: |
          floor(sum without (path, code) (increase(ollama_api_requests_total{
            code="503",
            path=~"/api/(chat|generate|embed|embeddings)|/v1/(chat/completions|completions|embeddings|responses|messages|audio/transcriptions)"
          }[10m]))) > 0
          or floor(increase(instance:ollama_proxy_requests:sum_503[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Ollama is turning requests away because its queue is full.
          description: >-
            Ollama on {{ $labels.instance }} answered about {{ $value | printf "%.0f" }} of its requests
            in the last 10 minutes with 503.
          runbook_url: file:///usr/share/doc/prometheus-ollama-exporter/docs/runbooks.md#ollamaqueuefull
