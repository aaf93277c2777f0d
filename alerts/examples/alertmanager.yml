# Merge into /etc/prometheus/alertmanager.yml, and put your own integrations in the two receivers.
route:
  receiver: ticket
  routes:
    - matchers: ['alertname =~ "Ollama.*"']
      # Whatever is wrong with one server arrives as one notification.
      group_by: [job, instance]
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 12h
      routes:
        - matchers: ['severity = "critical"']
          receiver: page

receivers:
  - name: page
    webhook_configs:
      - url: http://127.0.0.1:5001/page
  - name: ticket
    webhook_configs:
      - url: http://127.0.0.1:5001/ticket

# A cause silences what follows from it. What outlasts the cause is then sent.
inhibit_rules:
  - source_matchers: ['alertname = "OllamaOOMKilled"']
    target_matchers:
      - alertname =~ "Ollama(Down|ExporterDown|LoadFailing|ModelReloading|Runner(Dead|Swapping|Thrashing))"
    equal: [job, instance]

  - source_matchers: ['alertname = "OllamaExporterDown"']
    target_matchers: ['alertname =~ "Ollama.*"', 'alertname !~ "Ollama(ExporterDown|OOMKilled)"']
    equal: [job, instance]

  - source_matchers: ['alertname = "OllamaDown"']
    target_matchers: ['alertname =~ "Ollama(ExporterBlind|QueueFull|Runner.*)"']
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
