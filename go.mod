module github.com/outbox-relay/outbox-relay

go 1.26
