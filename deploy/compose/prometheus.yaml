global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: orders-outbox-relay
    static_configs:
      - targets: [relay:9717]
  - job_name: billing-outbox-relay-inbox
    static_configs:
      - targets: [inbox:9717]
