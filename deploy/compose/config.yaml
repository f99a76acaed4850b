# The relay and the inbox share this file, and here one database. Its URL is in compose.yaml.
name: orders
kafka:
  brokers: [kafka:19092]
  create_topics: true
outbox:
  retention: 7d
inbox:
  consumer: billing
  topics: [outbox.event.order]
