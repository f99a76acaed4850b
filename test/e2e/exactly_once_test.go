package e2e

import (
	"syscall"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// inEachSource runs a test of exactly-once delivery on the stream and on the scan.
func inEachSource(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Helper()
	for _, mode := range []string{"wal", "poll"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.config["kafka.delivery"], f.config["source.mode"] = "exactly-once", mode
			if mode == "poll" {
				f.track()
			}
			test(t, f)
		})
	}
}

func TestExactlyOnceAcrossKills(t *testing.T) {
	t.Parallel()
	inEachSource(t, func(_ *testing.T, f *fixture) {
		// A small buffer spreads one database transaction over many of Kafka's.
		f.config["kafka.buffer_size"] = "1MiB"
		for range 3 {
			relay := f.start()
			f.insert(400, orderKeys(30)...)
			relay.WaitMetric("events_published_total", bed.AtLeast(1))
			relay.Kill()
		}
		f.start()
		f.insert(1, orderKeys(30)...)
		f.assertDeliveredOnce()
	})
}

func TestExactlyOnceFencesAFrozenLeader(t *testing.T) {
	t.Parallel()
	inEachSource(t, func(_ *testing.T, f *fixture) {
		link := f.kafkaLink()
		frozen := f.start()
		f.insert(5, orderKeys(10)...)
		f.assertDeliveredOnce()
		link.Freeze()
		f.insert(50, orderKeys(10)...)
		frozen.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(0.5))
		frozen.Signal(syscall.SIGSTOP)

		f.config["kafka.brokers"] = f.cluster.Addrs()
		f.start()
		f.insert(5, orderKeys(10)...)
		f.assertDeliveredOnce()
		link.Heal()
		frozen.Signal(syscall.SIGCONT)
		frozen.WaitMode("standby")
		f.insert(5, orderKeys(10)...)
		f.assertDeliveredOnce()
	})
}

func TestExactlyOnceParksWithinATransaction(t *testing.T) {
	t.Parallel()
	inEachSource(t, func(t *testing.T, f *fixture) {
		f.refuseBulky()
		relay := f.start()
		// Kafka would take the events behind the bulky one, so only the relay holds them back.
		tx := f.db.Begin()
		f.insertIn(tx, 1, "order-1", "order-2")
		f.insertBulkyIn(tx, "order-3")
		f.insertIn(tx, 2, "order-1", "order-3", "order-2")
		bed.Must(t, tx.Commit(t.Context()))
		relay.WaitMetric("parked_events", bed.Is(3))
		f.kafka.Await(f.topic, 6)
		relay.Kill()

		relay = f.start()
		f.insert(1, "order-1", "order-3")
		relay.WaitMetric("parked_events", bed.Is(4))
		if got := len(f.kafka.Await(f.topic, 7)); got != 7 {
			t.Fatalf("got %d records beside the parked events, want 7", got)
		}
		f.kafka.SetTopic(f.topic, "max.message.bytes", "1000000")
		relay.WaitMetric("parked_events", bed.Is(0))
		f.insert(1, "order-3")
		f.assertDeliveredOnce()
	})
}
