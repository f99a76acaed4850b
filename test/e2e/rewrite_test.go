package e2e

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// beginRewrite starts a migration that rewrites the outbox. To a snapshot from before its commit, the table is then empty.
func (f *fixture) beginRewrite() pgx.Tx {
	f.t.Helper()
	migration := f.db.Begin()
	_, err := migration.Exec(f.t.Context(), "ALTER TABLE outbox ADD trace uuid DEFAULT gen_random_uuid()")
	bed.Must(f.t, err)
	return migration
}

// commitOnceRead commits a migration when a reader of the relay waits for it. The lock's session gives up by itself.
func (f *fixture) commitOnceRead(migration pgx.Tx) {
	f.t.Helper()
	f.db.Await(`SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'
		AND (query LIKE 'BEGIN%' OR query LIKE 'DECLARE%'))`)
	bed.Must(f.t, migration.Commit(f.t.Context()))
}

func TestAScanThatWaitsForARewriteMissesNothing(t *testing.T) {
	t.Parallel()
	for name, table := range map[string]func(*fixture){"whole": (*fixture).track, "partitioned": (*fixture).partition} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			table(f)
			f.start().Stop()
			f.insert(3, "order-1", "order-2")
			// A scan that is resumed is the first to read the table.
			f.interrupt("scan_to IS NOT NULL")
			migration := f.beginRewrite()
			relay := f.launch()
			f.commitOnceRead(migration)
			f.insert(1, "order-1")
			f.assertDeliveredOnce()
			assertNoGap(t, relay)
		})
	}
}

func TestABackfillThatWaitsForARewriteMissesNothing(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	f.config["source.backfill"] = "all"
	f.insert(1, orderKeys(6)...)
	link := f.kafkaLink()
	link.Cut()
	relay := f.launch()
	f.db.Await("SELECT lsn IS NOT NULL FROM outbox_relay.checkpoint")
	relay.Kill()
	link.Heal()

	migration := f.beginRewrite()
	f.launch()
	f.commitOnceRead(migration)
	f.assertDelivered()
}

func TestARewriteThatBeginsWhileTheSlotIsMadeHidesNoRowFromTheBackfill(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	f.config["source.backfill"] = "all"
	f.insert(1, orderKeys(6)...)
	// A new slot waits for two rounds of transactions, and not for one that begins during the second.
	write := func() (tx pgx.Tx, id string) {
		tx = f.db.Begin()
		bed.Must(t, tx.QueryRow(t.Context(), "SELECT pg_current_xact_id()::text").Scan(&id))
		return tx, id
	}
	const awaited = "SELECT EXISTS (SELECT FROM pg_locks WHERE transactionid::text = $1 AND NOT granted)"
	first, id := write()
	f.launch()
	f.db.Await(awaited, id)
	second, id := write()
	bed.Must(t, first.Commit(t.Context()))
	f.db.Await(awaited, id)
	migration := f.beginRewrite()
	bed.Must(t, second.Commit(t.Context()))
	f.commitOnceRead(migration)
	f.assertDelivered()
}
