package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestTriggersProtectUnsentRows(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.insert(2, "order-1")
	f.assertSQLRefused("DELETE FROM outbox", "cannot delete an unsent row")
	f.assertSQLRefused("SET LOCAL session_replication_role = replica; DELETE FROM outbox", "cannot delete an unsent row")
	f.assertSQLRefused("TRUNCATE outbox", "it has unsent rows")
	f.assertSQLRefused("INSERT INTO outbox (aggregatetype, txid) VALUES ('order', 0)", `cannot set column txid`)
	relay := f.start()
	f.awaitSnapshot()
	relay.Stop()

	for _, change := range []string{"payload = '{}'", "aggregateid = NULL", "aggregatetype = 'other'", "id = DEFAULT", "seq = DEFAULT", "txid = 0"} {
		f.assertSQLRefused("UPDATE outbox SET "+change, "cannot change a published column")
	}
	f.db.Exec("UPDATE outbox SET type = 'Renamed', payload = payload")
	f.assertSQLRefused("INSERT INTO outbox (aggregatetype) VALUES ('order'); DELETE FROM outbox", "cannot delete an unsent row")
	f.assertSQLRefused("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; TRUNCATE outbox", "isolation level")

	// A second relay's columns are frozen beside the first's, and its progress counts too.
	second := f.config.With(bed.Config{"name": f.name + "_b", "outbox.topic": f.topic + ".{type}"})
	f.binary.MustRun(t, second, "init")
	f.assertSQLRefused("UPDATE outbox SET type = 'Again'", "cannot change a published column")
	f.assertSQLRefused("UPDATE outbox SET aggregatetype = 'other'", "cannot change a published column")
	f.db.Exec("DELETE FROM outbox WHERE seq = 1")
	f.db.Exec("TRUNCATE outbox")
}

func TestASentRowVouchesForNoOther(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.insert(1, "order-1")
	slow := f.db.Begin()
	f.insertIn(slow, 1, "order-2")
	f.insert(1, "order-1")
	relay := f.start()
	f.awaitSnapshot()
	relay.Stop()
	bed.Must(t, slow.Commit(t.Context()))
	f.insert(1, "order-3")
	for _, unsent := range []string{"order-2", "order-3"} {
		f.assertSQLRefused("DELETE FROM outbox WHERE aggregateid IN ('order-1', '"+unsent+"')", "unsent")
	}
	f.db.Exec("DELETE FROM outbox WHERE aggregateid = 'order-1'")
}
