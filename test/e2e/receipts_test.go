package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestTeardownDeletesReceiptsWithoutHoldingUpWriters(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	f.insert(2, "order-1")
	// A lock on the receipts stands for the time that deleting millions takes.
	slow := f.db.Begin()
	_, err := slow.Exec(t.Context(), "SELECT FROM outbox_relay.receipt FOR UPDATE")
	bed.Must(t, err)
	teardown := f.binary.Launch(t, f.config, "teardown", "--force")
	var blocksWriters bool
	bed.Retry(t, func() error {
		return f.db.Pool.QueryRow(t.Context(), `SELECT EXISTS (SELECT FROM pg_locks WHERE pid = a.pid AND relation = 'outbox'::regclass)
			FROM pg_stat_activity a WHERE datname = current_database() AND wait_event = 'transactionid'`).Scan(&blocksWriters)
	})
	if blocksWriters {
		t.Error("teardown holds a lock on the outbox while it deletes receipts")
	}
	bed.Must(t, slow.Rollback(t.Context()))
	teardown.Result().AssertPrints(0)
	f.assertTornDown(2)
}

func TestTeardownDeletesTheReceiptsOfADroppedTable(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	f.start().Stop()
	f.insert(2, "order-1")
	f.db.Exec("DROP TABLE outbox")
	f.mustRun("teardown", "--force")
	f.assertHolds("NOT EXISTS (SELECT FROM outbox_relay.receipt)")
}

func TestAPartitionThatLeavesBeforeTheBackfillEndsIsAGap(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	f.config["source.backfill"] = "all"
	f.insert(1, "order-2")
	// A row that predates the tracking calls for a backfill.
	f.db.Exec("SET LOCAL outbox_relay.restoring = on; UPDATE outbox SET txid = 0")
	f.forget(f.insert(2, "order-1")...)
	link := f.kafkaLink()
	link.Cut()
	relay := f.launch()
	f.db.Await("SELECT backfill IS NOT NULL FROM outbox_relay.checkpoint")
	relay.Kill()
	link.Heal()
	f.db.Exec("DROP TABLE early")
	f.assertStopsUntilRecover(f.launch(), "(2 from public.outbox)")
}

func TestTheReceiptsOfALargeTransactionAreReadOnce(t *testing.T) {
	t.Parallel()
	const receipts = 40_000
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	f.config["source.mode"] = "poll"
	f.partition()
	f.insert(1, "order-1")
	f.config["source.backfill"] = "none"
	f.db.Exec("INSERT INTO outbox_relay.receipt SELECT outbox_table, txid, n, $2 FROM outbox_relay.receipt, generate_series(2, $1::int) n",
		receipts, []string{f.name})
	// An old snapshot, as of a dump, keeps deleted receipts in the index.
	_, err := f.db.Begin().Exec(t.Context(), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT FROM outbox")
	bed.Must(t, err)

	relay := f.start()
	f.db.Await("SELECT count(tableoid) = 0 FROM outbox_relay.receipt")
	relay.Stop()
	// A session reports its statistics when it ends, if not before.
	f.db.Await("SELECT n_tup_del = $1 FROM pg_stat_user_tables WHERE relname = 'receipt'", receipts)
	if read := bed.Value[int](f.db, "SELECT idx_tup_read FROM pg_stat_user_indexes WHERE relname = 'receipt'"); read > 4*receipts {
		t.Errorf("deleting %d receipts read %d index entries", receipts, read)
	}
}
