# Run with: promtool test rules alerts/tests/*.yml
rule_files: [../ollama.rules.yml]
evaluation_interval: 1m
tests:
  - name: a long cut prompt, then a shorter one at another context
    interval: 1m
    input_series:
      - series: ollama_prompt_truncation_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x10 590.5x60
      - series: ollama_prompt_truncation_longest_prompt_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x10 1048576x60
      - series: ollama_prompt_truncation_last_prompt_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x10 40000x60
      - series: ollama_prompt_truncation_longest_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x10 8192x60
      - series: ollama_prompt_truncation_longest_needed_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x10 2097152x60
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: 0+60x70
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 32768x120
      - series: ollama_model_context_fit_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 16384x120
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaPromptTruncated}
      - eval_time: 10m
        alertname: OllamaPromptTruncated
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", input: prompt, severity: warning}
            exp_annotations:
              summary: Ollama cut a prompt without telling the client.
              description: >-
                A prompt to llama3.1:8b on a:11480 was cut at 1970-01-01 00:09:50 +0000 UTC. The longest that
                was cut in the last hour had 1048576 tokens, when the context was 8192. A context of 2097152
                would have held it. The largest that fits is 16384. First, run `ollama-exporter doctor` there
                for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamaprompttruncated
      - {eval_time: 41m, alertname: OllamaPromptTruncated}

  - name: a cut for an unknown model while the exporter was down
    interval: 1m
    input_series:
      - series: ollama_prompt_truncation_last_timestamp_seconds{job="llm", instance="a:11480", model="unknown"}
        values: _x190 900x60
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: 0+60x9 stale _x179 11400+60x60
    alert_rule_test:
      - {eval_time: 189m, alertname: OllamaPromptTruncated}
      - eval_time: 190m
        alertname: OllamaPromptTruncated
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: unknown, input: prompt, severity: warning}
            exp_annotations:
              summary: Ollama cut a prompt without telling the client.
              description: >-
                A prompt to unknown on a:11480 was cut at 1970-01-01 00:15:00 +0000 UTC. First, run
                `ollama-exporter doctor` there for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamaprompttruncated
      - {eval_time: 222m, alertname: OllamaPromptTruncated}

  - name: an old cut, replayed by a restart of the exporter
    interval: 1m
    input_series:
      - series: ollama_prompt_truncation_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x10 590x89 stale _x20 590x30
      - series: ollama_exporter_last_poll_timestamp_seconds{job="llm", instance="a:11480"}
        values: 0+60x99 stale _x20 7260+60x30
    alert_rule_test:
      - {eval_time: 99m, alertname: OllamaPromptTruncated}
      - {eval_time: 121m, alertname: OllamaPromptTruncated}
      - {eval_time: 122m, alertname: OllamaPromptTruncated}
      - {eval_time: 140m, alertname: OllamaPromptTruncated}

  - name: dropped chat history
    interval: 1m
    input_series:
      - series: ollama_chat_truncation_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x10 590x60
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 32768x120
      - series: ollama_model_context_fit_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 16384x120
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaPromptTruncated}
      - eval_time: 10m
        alertname: OllamaPromptTruncated
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", input: chat_history, severity: warning}
            exp_annotations:
              summary: Ollama dropped chat history without telling the client.
              description: >-
                A chat with llama3.1:8b on a:11480 lost its oldest messages at 1970-01-01 00:09:50 +0000 UTC.
                Its context is 32768 tokens. The largest that fits is 16384. First, run `ollama-exporter
                doctor` there for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamaprompttruncated
      - {eval_time: 41m, alertname: OllamaPromptTruncated}

  - name: inferred history, on weights that have two names
    interval: 1m
    input_series:
      - series: ollama_chat_truncation_inferred_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x10 590x60
      - series: ollama_model_weights_names{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 2x70
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 32768x70
      - series: ollama_model_context_fit_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 65536x70
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaPromptTruncated}
      - eval_time: 10m
        alertname: OllamaPromptTruncated
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", input: chat_history, evidence: inferred, severity: warning}
            exp_annotations:
              summary: Ollama probably dropped chat history without telling the client.
              description: >-
                A chat with llama3.1:8b on a:11480 seems to have lost its oldest messages at 1970-01-01
                00:09:50 +0000 UTC. This is inferred from the prompt cache, and a client that trims its own
                history looks the same. Its context is 32768 tokens. The largest that fits is 65536. 2 names
                share its weights, and the request may have used any of them. First, run `ollama-exporter
                doctor` there for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamaprompttruncated
      - {eval_time: 41m, alertname: OllamaPromptTruncated}

  - name: an embedding is cut to the batch
    interval: 1m
    input_series:
      - series: ollama_embedding_truncation_last_timestamp_seconds{job="llm", instance="a:11480", model="bge-m3:latest", limit="batch"}
        values: _x10 590x60
      - series: ollama_model_weights_names{job="llm", instance="a:11480", model="bge-m3:latest"}
        values: 1x70
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaPromptTruncated}
      - eval_time: 10m
        alertname: OllamaPromptTruncated
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "bge-m3:latest", input: embedding, limit: batch, severity: warning}
            exp_annotations:
              summary: Ollama embedded only the start of a text without telling the client.
              description: >-
                A text for bge-m3:latest on a:11480 was cut to the batch at 1970-01-01 00:09:50 +0000 UTC. The
                limit is num_batch, and a larger num_ctx alone does not help. First, run `ollama-exporter
                doctor` there for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamaprompttruncated
      - {eval_time: 41m, alertname: OllamaPromptTruncated}

  - name: an embedding is cut to the context
    interval: 1m
    input_series:
      - series: ollama_embedding_truncation_last_timestamp_seconds{job="llm", instance="a:11480", model="bge-m3:latest", limit="context"}
        values: _x10 590x60
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaPromptTruncated}
      - eval_time: 10m
        alertname: OllamaPromptTruncated
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "bge-m3:latest", input: embedding, limit: context, severity: warning}
            exp_annotations:
              summary: Ollama embedded only the start of a text without telling the client.
              description: >-
                A text for bge-m3:latest on a:11480 was cut to the context at 1970-01-01 00:09:50 +0000 UTC.
                The limit is num_ctx. First, run `ollama-exporter doctor` there for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamaprompttruncated
      - {eval_time: 41m, alertname: OllamaPromptTruncated}

  - name: a reply reaches the end of the context
    interval: 1m
    input_series:
      - series: ollama_reply_truncation_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x10 590x60
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 32768x70
      - series: ollama_model_context_fit_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 65536x70
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaReplyTruncated}
      - eval_time: 10m
        alertname: OllamaReplyTruncated
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: A reply was stopped by the end of the context.
              description: >-
                A reply from llama3.1:8b on a:11480 filled the context and was left unfinished at 1970-01-01
                00:09:50 +0000 UTC. Its context is 32768 tokens. The largest that fits is 65536. First, run
                `ollama-exporter doctor` there for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamareplytruncated
      - {eval_time: 41m, alertname: OllamaReplyTruncated}

  - name: a prompt is refused
    interval: 1m
    input_series:
      - series: ollama_prompt_rejection_last_timestamp_seconds{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: _x10 590x60
      - series: ollama_model_context_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 32768x70
      - series: ollama_model_context_fit_tokens{job="llm", instance="a:11480", model="llama3.1:8b"}
        values: 65536x70
    alert_rule_test:
      - {eval_time: 9m, alertname: OllamaPromptRejected}
      - eval_time: 10m
        alertname: OllamaPromptRejected
        exp_alerts:
          - exp_labels: {job: llm, instance: "a:11480", model: "llama3.1:8b", severity: warning}
            exp_annotations:
              summary: Ollama refused a prompt as too long.
              description: >-
                A prompt to llama3.1:8b on a:11480 was refused as too long at 1970-01-01 00:09:50 +0000 UTC.
                Its context is 32768 tokens. The largest that fits is 65536. First, run `ollama-exporter
                doctor` there for a change that fits.
              runbook_url: http://a:11480/runbooks#ollamapromptrejected
      - {eval_time: 41m, alertname: OllamaPromptRejected}
