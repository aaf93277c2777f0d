# docker compose -f packaging/containers/compose.yaml up -d
# Every port is published on loopback only. docs/containers.md explains the arrangement.
name: ollama-monitoring

services:
  # Holds the process and network namespaces that Ollama and the exporter share, as in a Kubernetes pod.
  # If Ollama held them, a kill that ends its container would take the exporter along.
  pod:
    image: registry.k8s.io/pause:3.10
    restart: unless-stopped
    networks:
      default:
        aliases: [ollama]
    ports:
      - 127.0.0.1:11434:11434
      - 127.0.0.1:11480:11480

  ollama:
    image: docker.io/ollama/ollama:${OLLAMA_VERSION:-0.24.0}
    restart: unless-stopped
    network_mode: service:pod
    pid: service:pod
    entrypoint: [/bin/bash, /opt/keep-log/keep-log.sh, /var/log/ollama/server.log, ollama]
    command: [serve]
    volumes:
      - models:/root/.ollama
      - log:/var/log/ollama
      - ./keep-log.sh:/opt/keep-log/keep-log.sh:ro

  exporter:
    build:
      context: ../..
      dockerfile: packaging/containers/Containerfile
    restart: unless-stopped
    network_mode: service:pod
    pid: service:pod
    # To read Ollama's memory limit, and to know its cgroup by the name that the kernel's reports use.
    cgroup: host
    command:
      - serve
      - --logs.file=/var/log/ollama/server.log
      - --logs.journal-directory=/host/journal
    # Group 4, adm, may read the journal, which has the kernel's OOM reports.
    group_add: ["${JOURNAL_GID:-4}"]
    volumes:
      - log:/var/log/ollama:ro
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
    image: docker.io/prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../alerts/ollama.rules.yml:/etc/prometheus/ollama.rules.yml:ro

  alertmanager:
    image: docker.io/prom/alertmanager:v0.28.1
    restart: unless-stopped
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - alertmanager:/alertmanager
      - ../../alerts/examples/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./compose/datasources.yml:/etc/grafana/provisioning/datasources/ollama.yml:ro
      - ../../dashboards/provisioning/dashboards.yml:/etc/grafana/provisioning/dashboards/ollama.yml:ro
      - ../../dashboards/ollama-fleet.json:/var/lib/grafana/dashboards/ollama/ollama-fleet.json:ro
      - ../../dashboards/ollama-memory.json:/var/lib/grafana/dashboards/ollama/ollama-memory.json:ro
      - ../../dashboards/ollama-requests.json:/var/lib/grafana/dashboards/ollama/ollama-requests.json:ro

volumes:
  models:
  log:
  prometheus:
  alertmanager:
  grafana:
