package e2e

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// insertInTurn has two sessions commit events of one key, one after the other.
func (f *fixture) insertInTurn(count int) {
	f.t.Helper()
	for range count / 2 {
		first, second := f.db.Begin(), f.db.Begin()
		if first.Conn().PgConn().PID() > second.Conn().PgConn().PID() {
			first, second = second, first
		}
		f.insertIn(first, 1, "order-1")
		bed.Must(f.t, first.Commit(f.t.Context()))
		f.insertIn(second, 1, "order-1")
		bed.Must(f.t, second.Commit(f.t.Context()))
	}
}

func TestASequenceThatBreaksTheOrderIsNoticed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before, after, sign string
		later               int
	}{
		"cache undone":           {"ALTER SEQUENCE outbox_seq_seq CACHE 20", "ALTER SEQUENCE outbox_seq_seq CACHE 1", "was altered", 6},
		"restarted":              {"ALTER SEQUENCE outbox_seq_seq RESTART", "", "was altered", 2},
		"set back":               {"SELECT setval('outbox_seq_seq', 1)", "", "was set back", 2},
		"set back and caught up": {"SELECT setval('outbox_seq_seq', 1)", "", "was set back", 8},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			f.track()
			f.insert(3, "order-2")
			f.relayAllAndStop()
			f.insert(3, "order-1")
			f.db.Exec(c.before)
			f.insertInTurn(c.later)
			f.db.Exec(c.after)
			f.assertStopsUntilRecover(f.launch(), c.sign)
			f.awaitSnapshot()
			f.db.Exec("DELETE FROM outbox")
		})
	}
}

func TestASequenceThatIsSetBackAndThenToItsNextValueIsNoticed(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.insert(3, "order-1")
	f.relayAllAndStop()
	f.insert(3, "order-1")
	f.db.Exec("SELECT setval('outbox_seq_seq', 1)")
	f.insert(2, "order-1")
	f.db.Exec("SELECT setval('outbox_seq_seq', 7, false)")
	relay := f.launch()
	relay.WaitLog("stopped at a gap")
	f.assertStopsUntilRecover(relay, "was set back")
}

func TestACacheThatAMigrationUndoesAfterTakingALockIsNoticed(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.db.Exec("CREATE TABLE migrations (version int)")
	f.insert(2, "order-1")
	f.relayAllAndStop()
	f.db.Exec("ALTER SEQUENCE outbox_seq_seq CACHE 20")
	// The lock gives the migration a lower transaction id than those of the rows.
	migration := f.db.Begin()
	_, err := migration.Exec(t.Context(), "LOCK TABLE migrations")
	bed.Must(t, err)
	f.insertInTurn(6)
	_, err = migration.Exec(t.Context(), "ALTER SEQUENCE outbox_seq_seq CACHE 1")
	bed.Must(t, err)
	bed.Must(t, migration.Commit(t.Context()))
	f.assertStopsUntilRecover(f.launch(), "was altered")
}

func TestASequenceWithACacheStopsAPollingRelay(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	relay := f.start()
	f.db.Exec("ALTER SEQUENCE outbox_seq_seq CACHE 20")
	f.insertInTurn(6)
	relay.WaitLog("stopped at a gap", "has a cache", "init --track")
	f.assertDiagnosis(1, "fail table: has a cache")
	f.mustRun("init", "--track")
	f.assertStopsUntilRecover(relay, "sequence")
}

func TestChangesWithNothingUnsentAreNoGap(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	for _, change := range []string{
		"ALTER SEQUENCE outbox_seq_seq INCREMENT 2", "ALTER TABLE outbox DROP payload, ADD payload jsonb", "TRUNCATE outbox RESTART IDENTITY", "",
	} {
		relay := f.start()
		f.insert(2, "order-1")
		f.awaitSnapshot()
		relay.Stop()
		assertNoGap(t, relay)
		f.db.Exec(change)
		f.start().Stop()
	}
	f.assertDeliveredOnce()
}

func TestAColumnThatIsReplacedUnderUnsentRowsIsAGap(t *testing.T) {
	t.Parallel()
	for name, running := range map[string]bool{"stopped": false, "running": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			f.track()
			relay := f.start()
			if !running {
				relay.Stop()
			}
			migration := f.db.Begin()
			f.forget(f.insertIn(migration, 3, "order-1")...)
			_, err := migration.Exec(t.Context(), "ALTER TABLE outbox DROP payload; ALTER TABLE outbox ADD payload jsonb")
			bed.Must(t, err)
			bed.Must(t, migration.Commit(t.Context()))
			if !running {
				relay = f.launch()
			}
			relay.WaitLog("stopped at a gap", "payload", "was replaced")
			f.assertHolds("gap_kind = 'column_replaced' FROM outbox_relay.checkpoint")
			f.mustRun("recover", "--accept-loss")
			f.insert(2, "order-1")
			f.assertDeliveredOnce()
		})
	}
}

func TestARestoreWithoutTheSequencesValueLosesNothing(t *testing.T) {
	t.Parallel()
	for name, written := range map[string]int{"written to": 15, "untouched": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			f.track()
			// The new cluster will hand out transaction ids that the old snapshot takes for sent.
			f.db.Exec("DO $$ BEGIN FOR i IN 1..3000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
			f.insert(10, "order-1")
			f.relayAllAndStop()
			f.insert(3, "order-1")

			server := bed.StartPostgres(t, nil)
			dump := bed.Output(t, exec.Command(filepath.Join(server.Bin, "pg_dump"), f.db.URL()))
			f.db = server.NewDatabase(t)
			f.db.Script(regexp.MustCompile(`.*setval\('public.outbox_seq_seq'.*`).ReplaceAllString(dump, ""))
			f.config["postgres.url"] = f.db.URL()
			for range written / 3 {
				tx := f.db.Begin()
				savepoint, err := tx.Begin(t.Context())
				bed.Must(t, err)
				f.insertIn(savepoint, 3, "order-1")
				bed.Must(t, tx.Commit(t.Context()))
			}
			f.mustRun("recover", "--backfill")
			f.insert(2, "order-1")
			f.start()
			f.assertDeliveredOnce()
		})
	}
}

func TestACopyOfTheDatabaseStopsUntilRecover(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.insert(2, "order-1")
	f.relayAllAndStop()
	f.insert(2, "order-1")
	original, other := f.db, f.db.Server.NewDatabase(t)
	original.Pool.Reset()
	name := bed.Name("copy")
	other.Exec("CREATE DATABASE " + name + " TEMPLATE " + original.Name)
	t.Cleanup(func() { other.Exec("DROP DATABASE " + name + " WITH (FORCE)") })
	f.db = original.Server.Open(t, name)
	f.config["postgres.url"] = f.db.URL()
	f.assertStopsUntilRecover(f.launch(), "is a copy")
}
