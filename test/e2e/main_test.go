package e2e

import (
	"sync"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// suite owns the shared servers.
var suite = bed.NewScope()

func TestMain(m *testing.M) { suite.Exit(m.Run()) }

var sharedPostgres = sync.OnceValue(func() *bed.Postgres {
	return bed.StartPostgres(suite, bed.Settings{
		"max_connections":       "500",
		"max_replication_slots": "200",
		"max_wal_senders":       "200",
		"shared_buffers":        "256MB",
	})
})

var sharedKafka = sync.OnceValue(func() *bed.Kafka {
	return bed.StartKafka(suite, bed.KafkaOptions{Links: 24, Settings: bed.Settings{
		"auto.create.topics.enable": "false",
		// A starved broker must not be taken for dead.
		"broker.session.timeout.ms": "120000",
	}})
})
