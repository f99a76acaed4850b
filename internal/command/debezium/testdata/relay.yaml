# Imported from a Debezium connector. Stop the connector before you start the relay: docs/debezium.md has the steps.
#
# - Set the environment variable ORDERS_DB_PASSWORD to the value of ${secrets:kafka/orders-db:password}, which
#   the relay cannot fetch itself.
# - Records will not have the __debezium.context.* headers.
# - heartbeat.interval.ms: the relay moves its slot without heartbeats, so it writes no heartbeat topic and
#   runs no heartbeat.action.query.
# - These settings of the connector do not shape the records and have no counterpart here: name, tasks.max.
# - These settings of the worker do not shape the records and have no counterpart here: config.providers,
#   group.id.

name: orders_slot
postgres:
  url: postgres://relay%40orders:${env:ORDERS_DB_PASSWORD}@db.example:5432/orders?sslmode=verify-full&sslrootcert=/etc/ssl/db%20ca.pem
  # The relay goes on from where the connector left this slot.
  slot: orders_slot
  publication: dbz_publication
kafka:
  brokers: ['kafka-1:9093', 'kafka-2:9093']
  compression: lz4
  tls:
    enabled: true
    ca_file: /etc/ssl/kafka.pem
  sasl:
    mechanism: scram-sha-512
    username: connect
    password: ${env:KAFKA_SECRET}
source:
  # As snapshot.mode initial: if there is no slot to take over, the rows already in the table are published.
  backfill: all
outbox:
  # Debezium matches this name in any case; the relay needs it as the catalog has it.
  table: sales.outbox
  columns:
    id: id
    key: aggregateid
    payload: payload
  topic: '{aggregatetype}.events'
  headers:
    - {name: eventType, column: type}
  # The key's bytes decide its partition: another format would move keys.
  key_format: raw
  value_format: json
  # Unlike Debezium, the relay keeps nulls, empty arrays and the digits of numbers.
  expand_json: true
  envelope:
    - {name: tenant, column: tenant}
  types:
    # Stop at the start if a column's type would not be written as Debezium writes it.
    strict: true
