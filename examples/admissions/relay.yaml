name: admissions
postgres:
  url: postgres://localhost/admissions
kafka:
  brokers: [localhost:9092]
  create_topics: true
outbox:
  headers: [{name: eventType, column: type}]
