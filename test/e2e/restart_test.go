package e2e

import (
	"context"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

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

func TestWhatKafkaHasNotConfirmedOutlivesAKill(t *testing.T) {
	t.Parallel()
	f := setup(t)
	link := f.kafkaLink()
	relay := f.startStreaming()
	link.Cut()
	f.insert(3, "order-1")
	const sender = `SELECT EXISTS (SELECT FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
		WHERE database = current_database() AND `
	f.db.Await(sender+"sent_lsn >= $1::text::pg_lsn)", bed.Value[string](f.db, "SELECT pg_current_wal_flush_lsn()::text"))
	// The relay stores a position every second, so by a reply this much later it has had its chances to pass the rows.
	f.db.Await(sender+"reply_time > $1::text::timestamptz)", bed.Value[string](f.db, "SELECT (now() + '3 s')::text"))
	relay.Kill()
	link.Heal()
	f.start()
	f.assertDelivered()
}
