package e2e

import (
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestABrokerThatHangsUpOnLargeRequests(t *testing.T) {
	t.Parallel()
	cluster := bed.StartKafka(t, bed.KafkaOptions{Steady: true, Settings: bed.Settings{"socket.request.max.bytes": "400000"}})
	backlog := func(t *testing.T, settings bed.Config) *fixture {
		f := setupOn(t, sharedPostgres(), cluster)
		f.binary, f.config = bed.ReleaseBinary(t), f.config.With(settings)
		f.db.Exec("ALTER TABLE outbox ALTER type TYPE text")
		f.config["outbox.headers"] = []map[string]string{{"name": "type", "column": "type"}}
		f.start().Stop()
		tx := f.db.Begin()
		f.insertOfType(tx, strings.Repeat("x", 5000), 100, orderKeys(12)...)
		bed.Must(t, tx.Commit(t.Context()))
		return f
	}
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run("gets smaller ones, "+delivery, func(t *testing.T) {
			f := backlog(t, bed.Config{"kafka.delivery": delivery})
			relay := f.start()
			f.assertDeliveredOnce()

			large := f.insertOversized("order-99")
			f.insert(1, orderKeys(12)...)
			relay.WaitLog("parked an event", large, "socket.request.max.bytes")
			f.assertDeliveredOnce()
		})
	}
	t.Run("gets none above the configured size", func(t *testing.T) {
		f := backlog(t, bed.Config{"kafka.max_request_size": "400000B"})
		relay := f.start()
		f.assertDeliveredOnce()
		if failures, _ := relay.Metric("kafka_errors_total"); failures > 0 {
			t.Errorf("%v requests failed:\n%s", failures, relay.Log())
		}
	})
	t.Run("gets a large event that compresses, after one that does not", func(t *testing.T) {
		f := setupOn(t, sharedPostgres(), cluster)
		f.config["kafka.compression"] = "zstd"
		relay := f.start()
		f.db.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
			SELECT $1, 'order-1', 'Noise', to_jsonb(string_agg(md5(n::text), '')) FROM generate_series(1, 30000) n`, f.name)
		relay.WaitLog("parked an event", "socket.request.max.bytes")
		f.insertOversized("order-2")
		f.kafka.Await(f.topic, 1)
		f.assertHolds("count(*) = 1 FROM outbox_relay.parked")
	})
	t.Run("is not the cluster that confirmed the events", func(t *testing.T) {
		f := setupPolling(t)
		f.track()
		f.insert(1, "order-1")
		f.relayAllAndStop()
		f.config["kafka.brokers"] = cluster.Addrs()
		f.start().WaitMetric("forgotten_writes_total", bed.Is(1))
	})
}
