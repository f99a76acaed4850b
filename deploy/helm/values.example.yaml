# A relay, an inbox and their monitoring. values.yaml explains each key.
image:
  repository: YOUR_REGISTRY/outbox-relay
  tag: YOUR_TAG

relay:
  postgresURL: {secretName: orders-postgres}
  config:
    name: orders
    kafka:
      brokers: [kafka:9092]
    outbox:
      retention: off

inbox:
  enabled: true
  postgresURL: {secretName: billing-postgres}
  config:
    kafka:
      brokers: [kafka:9092]
    inbox:
      consumer: billing
      topics: [outbox.event.order]

serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
dashboard: {enabled: true}
