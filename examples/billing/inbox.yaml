postgres:
  url: postgres://localhost/billing
kafka:
  brokers: [localhost:9092]
inbox:
  consumer: billing
  topics: [outbox.event.admission]
http:
  listen: 127.0.0.1:9718
