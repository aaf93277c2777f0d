# Merge into /etc/prometheus/alertmanager.yml, and put your own integrations in the two receivers.
route:
  receiver: ticket
  routes:
    - matchers: ['alertname =~ "Ollama.*"']
      # A server's warnings arrive as one ticket.
      group_by: [job, instance]
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 12h
      routes:
        - matchers: ['severity = "critical"']
          receiver: page
          # Each kind of page has a group of its own, so that none waits for another's turn.
          group_by: [alertname, job, instance]
          group_wait: 5s
          group_interval: 30s

# Some integrations, such as email and Slack, send no "resolved" unless told to.
receivers:
  - name: page
    webhook_configs:
      - url: http://127.0.0.1:5001/page
        send_resolved: true
  - name: ticket
    webhook_configs:
      - url: http://127.0.0.1:5001/ticket
        send_resolved: true

# A cause silences the warnings that follow from it. What outlasts the cause is then sent.
#
# Nothing critical is ever silenced. A kill fires for 30 minutes and would hide an outage for as long, and
# Alertmanager sends no "resolved" for an alert that ends while it is silenced.
inhibit_rules:
  - source_matchers: ['alertname = "OllamaOOMKilled"']
    target_matchers: ['alertname =~ "Ollama(ModelReloading|RunnerDead|RunnerSwapping)"']
    equal: [job, instance]

  - source_matchers: ['alertname = "OllamaOOMKilled"']
    target_matchers: ['alertname = "OllamaLoadFailing"', 'reason = "killed"']
    equal: [job, instance]

  - source_matchers: ['alertname = "OllamaRunnerCrashed"']
    target_matchers: ['alertname = "OllamaRunnerDead"']
    equal: [job, instance, model]

  - source_matchers: ['alertname = "OllamaExporterDown"']
    target_matchers: ['alertname =~ "Ollama.*"', 'severity = "warning"']
    equal: [job, instance]

  - source_matchers: ['alertname = "OllamaDown"']
    target_matchers:
      - alertname =~ "Ollama(ExporterBlind|QueueFull|RequestsFailing|Runner(Dead|Orphaned|Stuck|Swapping))"
    equal: [job, instance]

  # Memory runs out in stages. Only the latest is sent.
  - source_matchers: ['alertname = "OllamaRunnerThrashing"']
    target_matchers: ['alertname =~ "Ollama(QueueFull|RunnerStuck|RunnerSwapping)"']
    equal: [job, instance]

  - source_matchers: ['alertname =~ "Ollama(OOMKilled|RunnerThrashing|RunnerSwapping)"']
    target_matchers: ['alertname =~ "Ollama(MemoryLow|MemoryExhaustionPredicted|PromptCacheCanExceedMemory)"']
    equal: [job, instance]

  - source_matchers: ['alertname = "OllamaMemoryLow"']
    target_matchers: ['alertname =~ "Ollama(MemoryExhaustionPredicted|PromptCacheCanExceedMemory)"']
    equal: [job, instance]

  - source_matchers: ['alertname = "OllamaGPULost"']
    target_matchers: ['alertname = "OllamaGPUSpill"']
    equal: [job, instance]

  - source_matchers: ['alertname = "OllamaRunnerStuck"']
    target_matchers: ['alertname = "OllamaQueueFull"']
    equal: [job, instance]

  - source_matchers: ['alertname = "OllamaPromptTruncated"']
    target_matchers: ['alertname = "OllamaContextNearlyFull"']
    equal: [job, instance, model]

  - source_matchers: ['alertname = "OllamaModelReloading"']
    target_matchers: ['alertname = "OllamaContextOverridden"']
    equal: [job, instance, model]
