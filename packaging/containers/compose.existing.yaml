# docker compose -f packaging/containers/compose.existing.yaml up -d
# Watches an Ollama that already runs on this host, in a container or not, and leaves it as it is.
# Everything is on the host's network and listens on loopback only. docs/containers.md explains the arrangement.
name: ollama-monitoring

x-on-loopback: &on-loopback
  network_mode: host
  # The names that the configuration files use.
  extra_hosts: ["ollama:127.0.0.1", "prometheus:127.0.0.1", "alertmanager:127.0.0.1"]

services:
  exporter:
    build:
      context: ../..
      dockerfile: packaging/containers/Containerfile
    restart: unless-stopped
    # To find Ollama's process, and from that its log and its memory limit.
    network_mode: host
    pid: host
    cgroup: host
    command:
      - serve
      - --ollama.url=${OLLAMA_URL:-http://127.0.0.1:11434}
      - --web.listen-address=127.0.0.1:11480
      - --logs.journal-directory=/host/journal
    # Group 4, adm, may read the journal, which has Ollama's log and the kernel's OOM reports.
    group_add: ["${JOURNAL_GID:-4}"]
    volumes:
      - type: bind
        source: ${JOURNAL_DIRECTORY:-/var/log/journal}
        target: /host/journal
        read_only: true
        bind:
          create_host_path: false
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 256m
    oom_score_adj: -900

  prometheus:
    extends: {file: compose.yaml, service: prometheus}
    <<: *on-loopback
    ports: !reset []
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090

  alertmanager:
    extends: {file: compose.yaml, service: alertmanager}
    <<: *on-loopback
    ports: !reset []
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=

  grafana:
    extends: {file: compose.yaml, service: grafana}
    <<: *on-loopback
    ports: !reset []
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1

volumes:
  prometheus:
  alertmanager:
  grafana:
