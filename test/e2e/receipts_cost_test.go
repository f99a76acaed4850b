package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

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
