# Alerts for prometheus-ollama-exporter. They need Prometheus 2.42 or later, and work under any job name.
# docs/alerts.md explains the thresholds.
#
# runbook_url opens the runbooks that the exporter serves, at the address in `instance`, with port 11480 if that
# has none. Where that is not the way to reach them, give the target a label `runbooks` with their URL.
#
# A description looks its figures up with `range query`, so that a figure which the exporter cannot see
# drops its sentence and nothing else.
groups:
  - name: ollama.events
    rules:
      # Kills, crashes, cuts and other events fire for 30 minutes from when Prometheus learns of them. One later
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
            First, run `ollama-exporter doctor` there for the cause and a change that fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamaoomkilled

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
            First, run `ollama-exporter doctor` there for a change that fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamarunnerswapping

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
            First, run `ollama-exporter doctor` there for a change that fits.
            `ollama stop` on the model gives relief until its next request.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamarunnerthrashing

      - alert: OllamaMemoryLow
        expr: ollama_memory_available_bytes < ollama_memory_reserve_bytes
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: Ollama has almost no memory left.
          description: >-
            {{ $server := printf "{job=%q,instance=%q}" $labels.job $labels.instance -}}
            Ollama on {{ $labels.instance }} has {{ $value | humanize1024 }}B left
            {{- range query (print "ollama_memory_limit_bytes" $server) }} of {{ .Value | humanize1024 }}B{{ end }}
            {{- range query (print "ollama_memory_reserve_bytes" $server) }},
            less than the reserve of {{ .Value | humanize1024 }}B{{ end }}.
            {{- range query (print "ollama_runner_anonymous_memory_bytes" $server) | sortByLabel "model" }}
            {{ .Labels.model }} holds {{ .Value | humanize1024 }}B.{{ end }}
            First, run `ollama-exporter doctor` there to see what holds the memory.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamamemorylow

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
            First, find what is growing on the Host memory panel, or run `ollama-exporter doctor` there.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamamemoryexhaustionpredicted

      # Growth is what a cache would add by doubling, up to its ceiling. An empty cache threatens nothing.
      - alert: OllamaPromptCacheCanExceedMemory
        expr: |
          (sum without (model) (ollama_runner_prompt_cache_growth_bytes) > 0)
          > ollama_memory_available_bytes - ollama_memory_reserve_bytes
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: The prompt caches may grow past the memory that is left.
          description: >-
            {{ $server := printf "{job=%q,instance=%q}" $labels.job $labels.instance -}}
            The prompt caches on {{ $labels.instance }} may soon grow by another {{ $value | humanize1024 }}B
            {{- range query (print "ollama_memory_available_bytes" $server) }},
            and only {{ .Value | humanize1024 }}B is left{{ end }}.
            {{- range query (print "ollama_runner_prompt_cache_bytes" $server " > 0") | sortByLabel "model" }}
            That of {{ .Labels.model }} holds {{ .Value | humanize1024 }}B.{{ end }}
            First, run `ollama-exporter doctor` there for a change that fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamapromptcachecanexceedmemory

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
            A prompt to {{ $labels.model }} on {{ $labels.instance }} was cut at {{ $value | humanizeTimestamp }}.
            {{- range query (print "ollama_prompt_truncation_longest_prompt_tokens" $model) }}
            The longest that was cut in the last hour had {{ .Value | printf "%.0f" }} tokens
            {{- range query (print "ollama_prompt_truncation_longest_context_tokens" $model) }},
            when the context was {{ .Value | printf "%.0f" }}{{ end }}.{{ end }}
            {{- range query (print "ollama_prompt_truncation_longest_needed_context_tokens" $model) }}
            A context of {{ .Value | printf "%.0f" }} would have held it.{{ end }}
            {{- range query (print "ollama_model_context_fit_tokens" $model) }}
            The largest that fits is {{ .Value | printf "%.0f" }}.{{ end }}
            {{- range query (print "ollama_model_weights_names" $model " > 1") }}
            {{ .Value }} names share its weights, and the request may have used any of them.{{ end }}
            First, run `ollama-exporter doctor` there for a change that fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamaprompttruncated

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
            {{- range query (print "ollama_model_weights_names" $model " > 1") }}
            {{ .Value }} names share its weights, and the request may have used any of them.{{ end }}
            First, run `ollama-exporter doctor` there for a change that fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamaprompttruncated

      # The exporter infers only what neither the debug log nor the proxy sees, so one drop never fires both.
      - alert: OllamaPromptTruncated
        expr: |
          floor(
            max_over_time(ollama_chat_truncation_inferred_last_timestamp_seconds[30m]) > time() - 30 * 60
            or ollama_chat_truncation_inferred_last_timestamp_seconds
              > on (job, instance) group_left instance:ollama_exporter_last_poll_timestamp_seconds:offset30m
          )
        labels:
          severity: warning
          input: chat_history
          evidence: inferred
        annotations:
          summary: Ollama probably dropped chat history without telling the client.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            A chat with {{ $labels.model }} on {{ $labels.instance }} seems to have lost its oldest messages
            at {{ $value | humanizeTimestamp }}. This is inferred from the prompt cache, and a client that trims its own
            history looks the same.
            {{- range query (print "ollama_model_context_tokens" $model) }}
            Its context is {{ .Value | printf "%.0f" }} tokens.{{ end }}
            {{- range query (print "ollama_model_context_fit_tokens" $model) }}
            The largest that fits is {{ .Value | printf "%.0f" }}.{{ end }}
            {{- range query (print "ollama_model_weights_names" $model " > 1") }}
            {{ .Value }} names share its weights, and the request may have used any of them.{{ end }}
            First, run `ollama-exporter doctor` there for a change that fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamaprompttruncated

      - alert: OllamaPromptTruncated
        expr: |
          floor(
            max_over_time(ollama_embedding_truncation_last_timestamp_seconds[30m]) > time() - 30 * 60
            or ollama_embedding_truncation_last_timestamp_seconds
              > on (job, instance) group_left instance:ollama_exporter_last_poll_timestamp_seconds:offset30m
          )
        labels:
          severity: warning
          input: embedding
        annotations:
          summary: Ollama embedded only the start of a text without telling the client.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            A text for {{ $labels.model }} on {{ $labels.instance }} was cut to the {{ $labels.limit }}
            at {{ $value | humanizeTimestamp }}.
            {{ if eq $labels.limit "batch" }}The limit is num_batch, and a larger num_ctx alone does not help.
            {{- else }}The limit is num_ctx.{{ end }}
            {{- range query (print "ollama_model_weights_names" $model " > 1") }}
            {{ .Value }} names share its weights, and the request may have used any of them.{{ end }}
            First, run `ollama-exporter doctor` there for a change that fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamaprompttruncated

      - alert: OllamaReplyTruncated
        expr: |
          floor(
            max_over_time(ollama_reply_truncation_last_timestamp_seconds[30m]) > time() - 30 * 60
            or ollama_reply_truncation_last_timestamp_seconds
              > on (job, instance) group_left instance:ollama_exporter_last_poll_timestamp_seconds:offset30m
          )
        labels:
          severity: warning
        annotations:
          summary: A reply was stopped by the end of the context.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            A reply from {{ $labels.model }} on {{ $labels.instance }} filled the context and was left unfinished
            at {{ $value | humanizeTimestamp }}.
            {{- range query (print "ollama_model_context_tokens" $model) }}
            Its context is {{ .Value | printf "%.0f" }} tokens.{{ end }}
            {{- range query (print "ollama_model_context_fit_tokens" $model) }}
            The largest that fits is {{ .Value | printf "%.0f" }}.{{ end }}
            {{- range query (print "ollama_model_weights_names" $model " > 1") }}
            {{ .Value }} names share its weights, and the request may have used any of them.{{ end }}
            First, run `ollama-exporter doctor` there for a change that fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamareplytruncated

      - alert: OllamaPromptRejected
        expr: |
          floor(
            max_over_time(ollama_prompt_rejection_last_timestamp_seconds[30m]) > time() - 30 * 60
            or ollama_prompt_rejection_last_timestamp_seconds
              > on (job, instance) group_left instance:ollama_exporter_last_poll_timestamp_seconds:offset30m
          )
        labels:
          severity: warning
        annotations:
          summary: Ollama refused a prompt as too long.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            A prompt to {{ $labels.model }} on {{ $labels.instance }} was refused as too long
            at {{ $value | humanizeTimestamp }}.
            {{- range query (print "ollama_model_context_tokens" $model) }}
            Its context is {{ .Value | printf "%.0f" }} tokens.{{ end }}
            {{- range query (print "ollama_model_context_fit_tokens" $model) }}
            The largest that fits is {{ .Value | printf "%.0f" }}.{{ end }}
            {{- range query (print "ollama_model_weights_names" $model " > 1") }}
            {{ .Value }} names share its weights, and the request may have used any of them.{{ end }}
            First, run `ollama-exporter doctor` there for a change that fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamapromptrejected

      # Subtracting before increase() keeps the count exact: two series are not extrapolated alike. The zero
      # for each installed model lets its first such prompt count.
      - record: model:ollama_context_fill_ratio:count_over_90
        expr: |
          ollama_context_fill_ratio_count - ignoring (le) ollama_context_fill_ratio_bucket{le="0.9"}
          or 0 * ollama_model_disk_bytes

      # An embedding has no reply to leave room for.
      - record: model:ollama_proxy_context_fill_ratio:count_over_90
        expr: |
          sum without (endpoint) (
            ollama_proxy_context_fill_ratio_count{
              endpoint=~"/api/(chat|generate)|/v1/(chat/completions|completions|responses|messages)"
            }
            - ignoring (le) ollama_proxy_context_fill_ratio_bucket{le="0.9"}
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
            First, run `ollama-exporter doctor` there for a change that fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamacontextnearlyfull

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
            First, run `ollama-exporter doctor` there to see who asked for it.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamacontextoverridden

      - alert: OllamaContextReduced
        expr: ollama_model_context_reduced_from_tokens
        for: 2m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: Ollama lowered a context after running out of memory.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            {{ $labels.model }} on {{ $labels.instance }} did not load with the automatic context of
            {{ $value | printf "%.0f" }}, so Ollama lowered it.
            {{- range query (print "ollama_model_context_tokens" $model) }}
            Its context is {{ .Value | printf "%.0f" }} tokens.{{ end }}
            {{- range query (print "ollama_model_context_fit_tokens" $model) }}
            The largest that fits is {{ .Value | printf "%.0f" }}.{{ end }}
            First, run `ollama-exporter doctor` there for a change that fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamacontextreduced

      # The default keep-alive of 5 minutes allows three loads in 10 minutes at the most. A load that follows a
      # crash belongs to OllamaRunnerCrashed.
      - alert: OllamaModelReloading
        expr: |
          increase(ollama_model_context_changes_total[1h]) >= 3
          or (
            increase(ollama_model_loads_total[10m]) - sum without (reason) (increase(ollama_runner_crashes_total[10m]))
            or increase(ollama_model_loads_total[10m])
          ) >= 5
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
            First, run `ollama-exporter doctor` there to see what causes the loads.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamamodelreloading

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
            First, run `ollama-exporter doctor` there for the reason.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamakvcachequantizationignored

      # The log's rounding accounts for up to 5%, and an expected size that is an estimate proves nothing.
      - alert: OllamaKVCacheLargerThanExpected
        expr: |
          sum without (device) (ollama_model_kv_cache_allocated_bytes) > 1.1 * (ollama_model_kv_cache_expected_bytes > 0)
          and ollama_model_kv_cache_mispredicted == 1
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
            First, check with `ollama-exporter plan` that the model still fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamakvcachelargerthanexpected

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
            First, read the end of Ollama's log, and start Ollama if it has stopped.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamadown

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
            First, check that the host is up and Ollama answers, then read the exporter's log.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamaexporterdown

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
            First, restart the exporter.
            {{- else }}
            {{- if eq $labels.source "requests" }}sees requests succeed without the runner's lines about them
            {{- else }}cannot read or does not recognise its {{ $labels.source }} source{{ end }},
            so the alerts that depend on that cannot fire.
            First, open its status page or its log for the cause and the remedy.{{ end }}
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamaexporterblind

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
            First, run `ollama-exporter doctor` there for a change that fits.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamagpuspill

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
            Ollama on {{ $labels.instance }} has lost a GPU, or found one and rejected it.
            {{- range query (print "ollama_server_gpus" $server) }} GPUs in use: {{ .Value }}.{{ end }}
            {{- range query (print "ollama_model_gpu_ratio" $server " == 0") | sortByLabel "model" }}
            {{ .Labels.model }} runs on the CPU.{{ end }}
            First, run `ollama-exporter doctor` there for the reason and its remedy.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamagpulost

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
            First, run `ollama-exporter doctor` there for the cause that Ollama gave.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamaloadfailing

      - alert: OllamaRunnerCrashed
        expr: |
          floor(
            max_over_time(ollama_runner_crash_last_timestamp_seconds[30m]) > time() - 30 * 60
            or ollama_runner_crash_last_timestamp_seconds
              > on (job, instance) group_left instance:ollama_exporter_last_poll_timestamp_seconds:offset30m
          )
        labels:
          severity: warning
        annotations:
          summary: A model's runner crashed.
          description: >-
            {{ $model := printf "{job=%q,instance=%q,model=%q}" $labels.job $labels.instance $labels.model -}}
            The runner of {{ $labels.model }} on {{ $labels.instance }} crashed at {{ $value | humanizeTimestamp }}
            (reason: {{ $labels.reason }}).
            {{- range query (print "floor(sum(increase(ollama_runner_crashes_total" $model "[1h]))) > 1") }}
            It crashed about {{ .Value | printf "%.0f" }} times in the last hour.{{ end }}
            First, run `ollama-exporter doctor` there for the cause.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamarunnercrashed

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
            First, run `ollama-exporter doctor` there to see whether it crashed or was killed.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamarunnerdead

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
            First, check with `ollama ps` that no model is still loading.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamarunnerorphaned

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
            First, check whether a client is still waiting for a long reply.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamarunnerstuck

      # The proxy has no series for a status until it has passed one on. The zero lets the first burst count.
      - record: instance:ollama_proxy_requests:sum_503
        expr: |
          sum without (model, endpoint, code) (ollama_proxy_requests_total{
            code="503",
            endpoint=~"/api/(chat|generate|embeddings|embed)|/v1/((chat/)?completions|embeddings|responses(/compact)?|messages|audio/.+|systemone)"
          })
          or 0 * ollama_up

      # Only requests that run a model wait in the queue.
      - alert: OllamaQueueFull
        expr: |
          floor(sum without (path, code) (increase(ollama_api_requests_total{
            code="503",
            path=~"/api/(chat|generate|embeddings|embed)|/v1/((chat/)?completions|embeddings|responses(/compact)?|messages|audio/.+|systemone)"
          }[10m]))) > 0
          or floor(increase(instance:ollama_proxy_requests:sum_503[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Ollama is turning requests away because its queue is full.
          description: >-
            Ollama on {{ $labels.instance }} answered about {{ $value | printf "%.0f" }} of its requests
            in the last 10 minutes with 503.
            First, run `ollama-exporter doctor` there to see whether the server has slowed.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamaqueuefull

      # A status has no series until its first request. Adding them up before increase() lets a first burst count.
      - record: instance:ollama_api_requests:sum_inference
        expr: |
          sum without (path, code) (ollama_api_requests_total{
            path=~"/api/(chat|generate|embeddings|embed)|/v1/((chat/)?completions|embeddings|responses(/compact)?|messages|audio/.+|systemone)"
          })

      # 499 is a client that left, and 503 has its own alert.
      - record: instance:ollama_api_requests:sum_inference_failed
        expr: |
          sum without (path, code) (ollama_api_requests_total{
            code=~"[45]..", code!~"499|503",
            path=~"/api/(chat|generate|embeddings|embed)|/v1/((chat/)?completions|embeddings|responses(/compact)?|messages|audio/.+|systemone)"
          })
          or 0 * instance:ollama_api_requests:sum_inference

      - alert: OllamaRequestsFailing
        expr: |
          (increase(instance:ollama_api_requests:sum_inference_failed[15m]) >= 5)
          / increase(instance:ollama_api_requests:sum_inference[15m]) >= 0.25
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: A large share of inference requests fail.
          description: >-
            Ollama on {{ $labels.instance }} answered {{ $value | humanizePercentage }} of its inference requests
            in the last 15 minutes with an error.
            First, run `ollama-exporter doctor` there for the statuses and their cause.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamarequestsfailing

      - alert: OllamaLogErrors
        expr: |
          floor(
            max_over_time(ollama_log_error_last_timestamp_seconds[30m]) > time() - 30 * 60
            or ollama_log_error_last_timestamp_seconds
              > on (job, instance) group_left instance:ollama_exporter_last_poll_timestamp_seconds:offset30m
          )
        labels:
          severity: warning
        annotations:
          summary: Ollama logged an error that no other alert explains.
          description: >-
            Ollama on {{ $labels.instance }} logged an error or a panic that the exporter does not know
            at {{ $value | humanizeTimestamp }}.
            First, run `ollama-exporter doctor` there to read it.
          runbook_url: >-
            {{ or $labels.runbooks (print "http://" (reReplaceAll "^[^:]+$" "$0:11480" $labels.instance) "/runbooks")
            }}#ollamalogerrors
