apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnect
metadata:
  name: connect
spec:
  bootstrapServers: kafka-1:9093,kafka-2:9093
  tls:
    trustedCertificates:
      - secretName: cluster-ca
        certificate: ca.crt
  authentication:
    type: scram-sha-512
    username: connect
    passwordSecret:
      secretName: connect-user
      password: password
  config:
    group.id: connect
---
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata:
  name: orders-outbox
  labels:
    strimzi.io/cluster: connect
spec:
  class: io.debezium.connector.postgresql.PostgresConnector
  config:
    tasks.max: 1
    database.hostname: db.example
    database.port: 5432
    database.user: relay@orders
    database.password: ${secrets:kafka/orders-db:password}
    database.dbname: orders
    database.sslmode: verify-full
    database.sslrootcert: /etc/ssl/db ca.pem
    topic.prefix: orders
    plugin.name: pgoutput
    slot.name: orders_slot
    table.include.list: sales\.outbox
    heartbeat.interval.ms: 5000
    value.converter: org.apache.kafka.connect.json.JsonConverter
    value.converter.schemas.enable: false
    transforms: outbox
    transforms.outbox.type: io.debezium.transforms.outbox.EventRouter
    transforms.outbox.route.topic.replacement: ${routedByValue}.events
    transforms.outbox.table.expand.json.payload: true
    transforms.outbox.table.fields.additional.placement: type:header:eventType,tenant:envelope
