apiVersion: v2
name: outbox-relay
description: Publishes a Postgres outbox table to Kafka, and optionally copies topics into an inbox table
version: 0.1.0
kubeVersion: ">=1.27.0-0"
