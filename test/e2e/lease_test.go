package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestALeaderThatWakesAfterATakeoverSendsNothing(t *testing.T) {
	t.Parallel()
	f := setup(t)
	direct := f.config.With(nil)
	toKafka, toPostgres := f.kafkaLink(), f.postgresLink()
	former := f.start()
	toKafka.Cut()
	f.insert(5, "order-1")
	former.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(1))
	former.WaitLog("Kafka does not take events")
	former.Signal(syscall.SIGSTOP)
	// It wakes to a silent Postgres, so that it cannot learn of the takeover in time.
	toPostgres.Freeze()
	f.binary.Start(t, direct, "run").WaitMode("wal")
	f.insert(5, "order-1")
	f.assertDeliveredOnce()
	toKafka.Heal()
	former.Signal(syscall.SIGCONT)
	former.WaitMode("connecting")
	f.assertDeliveredOnce()
}

func (f *fixture) addSynchronousStandby() *bed.Postgres {
	f.t.Helper()
	primary := f.db.Server
	standby := primary.StartStandby("standby", nil)
	primary.Configure(bed.Settings{"synchronous_standby_names": "standby"})
	primary.Reload()
	// The standby stops before the database is dropped, which would wait for it.
	f.t.Cleanup(func() {
		primary.Configure(bed.Settings{"synchronous_standby_names": ""})
		primary.Reload()
	})
	f.db.Await("SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')")
	return standby
}

func TestParkingDoesNotStallAScanThatWaitsForAStandby(t *testing.T) {
	t.Parallel()
	f := setupTracked(t, bed.StartPostgres(t, nil))
	f.refuseBulky()
	f.config["source.mode"] = "poll"
	f.addSynchronousStandby()
	link := f.kafkaLink()
	f.start()
	f.insert(1, "order-1")
	f.assertDeliveredOnce()
	link.Slow(20 * time.Millisecond)
	tx := f.db.Begin()
	f.insertBulkyIn(tx, "order-1")
	f.insertIn(tx, 300, "order-1")
	bed.Must(t, tx.Commit(t.Context()))
	f.awaitParked(301)
}

func TestAnEventWaitsForTheSynchronousStandby(t *testing.T) {
	t.Parallel()
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			t.Parallel()
			f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
			f.config["kafka.delivery"] = delivery
			standby := f.addSynchronousStandby()
			relay := f.start()
			f.insert(200, orderKeys(9)...)
			f.assertDeliveredOnce()
			f.awaitAcknowledged()

			before := f.kafka.Count(f.topic)
			standby.Stop()
			tx := f.db.Begin()
			f.insertIn(tx, 1, "order-1")
			committed := make(chan error, 1)
			go func() { committed <- tx.Commit(t.Context()) }()
			relay.Await("the event to wait or be published", func() bool {
				age, _ := relay.Metric("oldest_unsent_age_seconds")
				return age > 2 || f.kafka.Count(f.topic) > before
			})
			if f.kafka.Count(f.topic) > before {
				t.Error("Kafka has an event that the standby lacks")
			}
			standby.Start()
			bed.Must(t, <-committed)
			f.assertDelivered()
		})
	}
}
