# A whole stack to try the relay on. Its password is public, so every port is on loopback.
name: outbox-relay

x-outbox-relay: &outbox-relay
  build: ../..
  environment:
    OUTBOX_RELAY_POSTGRES_URL: postgres://app:app@postgres/app
  volumes:
    - ./config.yaml:/etc/outbox-relay/config.yaml:ro
  read_only: true
  # Only a large audit writes here.
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # An orderly stop takes up to 10 s, which is all that Compose allows by default.
  stop_grace_period: 30s

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=4GB]
    environment:
      POSTGRES_USER: app
      POSTGRES_PASSWORD: app
    healthcheck:
      # Over TCP, since the server that sets up a new database answers on its socket too early.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=app]
      interval: 2s
      retries: 60
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: STACK://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: STACK://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: STACK:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]

  init:
    <<: *outbox-relay
    command: [init, --config, /etc/outbox-relay/config.yaml]
    depends_on:
      postgres: {condition: service_healthy}

  relay:
    <<: *outbox-relay
    command: [run, --config, /etc/outbox-relay/config.yaml]
    restart: unless-stopped
    depends_on:
      init: {condition: service_completed_successfully}
      kafka: {condition: service_started}
    ports: ["127.0.0.1:9717:9717"]

  init-inbox:
    <<: *outbox-relay
    command: [init, --inbox, --config, /etc/outbox-relay/config.yaml]
    depends_on:
      init: {condition: service_completed_successfully}

  inbox:
    <<: *outbox-relay
    command: [inbox, --config, /etc/outbox-relay/config.yaml]
    restart: unless-stopped
    depends_on:
      init-inbox: {condition: service_completed_successfully}
      kafka: {condition: service_started}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/outbox-relay.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/outbox-relay.yaml:ro
      - ../helm/monitoring/dashboard.json:/etc/grafana/dashboards/outbox-relay.json:ro

volumes:
  postgres:
  kafka:
