package e2e

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// keepWriting commits events for the keys until the returned function is called.
func (f *fixture) keepWriting(keys ...string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			f.insert(2, keys...)
			// This only keeps the load moderate.
			f.db.Exec("SELECT pg_sleep(0.02)")
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	f.t.Cleanup(stop)
	return stop
}

func TestKillsLoseNothing(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.start().Kill()
	stop := f.keepWriting(orderKeys(8)...)
	for round := range 6 {
		relay := f.launch()
		relay.WaitMetric("events_published_total", bed.AtLeast(float64(round*round*40)))
		relay.Kill()
	}
	stop()
	f.start()
	f.assertDelivered()
}

func TestCleanRestartsRepeatNothing(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["kafka.buffer_size"] = "1MiB"
	f.start().Stop()
	stop := f.keepWriting("order-a", "order-b")
	for range 3 {
		// The signal comes in the middle of this transaction.
		f.insert(500, orderKeys(30)...)
		relay := f.start()
		relay.WaitMetric("events_published_total", bed.AtLeast(100))
		if code := relay.Stop(); code != 0 {
			t.Fatalf("exit code %d", code)
		}
	}
	stop()
	f.start()
	f.awaitAcknowledged()
	f.assertDeliveredOnce()
}

func TestRowsSurviveWhateverTheirLSNs(t *testing.T) {
	t.Parallel()
	f, ctx := setupOn(t, bed.StartPostgres(t, bed.Settings{"max_prepared_transactions": "2"}), sharedKafka()), context.Background()
	relay := f.start()
	slow, prepared, undone := f.db.Begin(), f.db.Begin(), f.db.Begin()
	f.insertIn(slow, 3, "slow")
	f.insertIn(prepared, 3, "prepared")
	f.forget(f.insertIn(undone, 3, "undone")...)
	_, err := prepared.Exec(ctx, "PREPARE TRANSACTION 'kept'")
	bed.Must(t, err)
	_, err = undone.Exec(ctx, "PREPARE TRANSACTION 'undone'")
	bed.Must(t, err)
	f.insert(3, "quick")
	f.awaitAcknowledged()
	relay.Kill()

	f.start()
	bed.Must(t, slow.Commit(ctx))
	f.db.Exec("COMMIT PREPARED 'kept'")
	f.db.Exec("ROLLBACK PREPARED 'undone'")
	f.awaitAcknowledged()
	f.assertDeliveredOnce()
}

func TestPostgresRestartsAndCrashes(t *testing.T) {
	t.Parallel()
	server := bed.StartPostgres(t, nil)
	f := setupOn(t, server, sharedKafka())
	relay := f.start()
	for _, stop := range []func(){server.Stop, server.Crash} {
		f.insert(100, orderKeys(10)...)
		stop()
		relay.WaitMetric("leader", bed.Is(0))
		if status, _ := relay.Get("/healthz"); status != 200 {
			t.Errorf("/healthz gave %d in an outage", status)
		}
		server.Start()
		f.insert(5, orderKeys(10)...)
		f.assertDelivered()
	}
}

func TestTheSlotWaitsForKafka(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["kafka.buffer_size"] = "1MiB"
	link := f.kafkaLink()
	link.Cut()
	relay := f.start()
	f.insert(1, "order-1")
	committed := bed.Value[string](f.db, "SELECT pg_current_wal_flush_lsn()::text")
	f.insert(600, orderKeys(30)...)
	// Reading is paused for longer than the server would bear with silence.
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(10))
	if status, _ := relay.Get("/healthz"); status != 200 {
		t.Errorf("/healthz gave %d in an outage", status)
	}
	relay.WaitMetric("slot_lag_bytes", bed.AtLeast(1<<20))
	if bed.Value[bool](f.db, "SELECT confirmed_flush_lsn >= $2::pg_lsn FROM pg_replication_slots WHERE slot_name = $1", f.name, committed) {
		t.Error("the slot has passed an unsent event")
	}
	if strings.Contains(relay.Log(), "interrupted") {
		t.Error("the stream did not outlast the pause")
	}
	relay.Kill()
	relay = f.start()
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(10))
	link.Heal()
	f.assertDelivered()
	relay.WaitMetric("oldest_unsent_age_seconds", bed.Is(0))
}

func TestAStopDuringAnOutageEndsAndLosesNothing(t *testing.T) {
	t.Parallel()
	f := setup(t)
	link := f.kafkaLink()
	relay, impatient := f.start(), f.start()
	link.Freeze()
	f.insert(3, "order-1")
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(1))
	if code := relay.Stop(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	impatient.WaitMetric("leader", bed.Is(1))
	bed.Eventually(t, "a further signal ends the process", func() bool {
		impatient.Signal(syscall.SIGTERM)
		return !impatient.Running()
	})
	link.Heal()
	f.start()
	f.assertDelivered()
}

func TestAQuietOutboxReleasesWALAndAnIdleRelayWritesNothing(t *testing.T) {
	t.Parallel()
	server := bed.StartPostgres(t, bed.Settings{"autovacuum": "off"})
	f := setupOn(t, server, sharedKafka())
	f.db.Exec(fmt.Sprintf("CREATE PUBLICATION %s FOR ALL TABLES", f.name))
	relay := f.start()
	server.NewDatabase(t).Exec("CREATE TABLE busy AS SELECT generate_series(1, 1000)")
	f.awaitAcknowledged()
	// The relay writes at least every 5 s while anything is due.
	f.db.Await("SELECT updated_at < now() - interval '7 s' FROM outbox_relay.checkpoint")
	relay.WaitMetric("oldest_unsent_age_seconds", bed.Is(0))
}

func TestAHugeTransactionTakesLittleMemory(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	f.binary = bed.ReleaseBinary(t)
	f.config["outbox.topic"] = f.topic
	f.db.Exec("DROP TABLE outbox; CREATE TABLE outbox (id int, aggregateid int, payload text)")
	link := f.kafkaLink()
	link.Cut()
	relay := f.start()
	const rows = 2_000_000
	f.db.Exec("INSERT INTO outbox SELECT n, n % 1000, repeat('x', 64) FROM generate_series(1, $1::int) n", rows)
	relay.WaitLog("Kafka does not take events")
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(5))
	link.Heal()
	relay.WaitMetric("events_published_total", bed.Is(rows))
	peak := relay.PeakRSS() >> 20
	t.Logf("peak memory: %d MiB", peak)
	if count := f.kafka.Count(f.topic); peak >= 100 || count != rows {
		t.Errorf("%d records took %d MiB", count, peak)
	}
}
