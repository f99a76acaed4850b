package e2e

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestRowsThatAreTouchedAfterARestoreWithoutTheSequenceArrive(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, touch string }{
		"rewritten":            {"", "ALTER TABLE outbox ADD trace uuid DEFAULT gen_random_uuid()"},
		"updated, no old rows": {"DELETE FROM outbox", "ALTER TABLE outbox ADD tenant text; UPDATE outbox SET tenant = 'north'"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			f.track()
			// The new cluster will hand out transaction ids that the old snapshot takes for sent.
			f.db.Exec("DO $$ BEGIN FOR i IN 1..3000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
			f.insert(10, "order-1")
			f.relayAllAndStop()
			f.db.Exec(c.before)
			server := bed.StartPostgres(t, nil)
			dump := bed.Output(t, exec.Command(filepath.Join(server.Bin, "pg_dump"), f.db.URL()))
			f.db = server.NewDatabase(t)
			f.db.Script(regexp.MustCompile(`.*setval\('public.outbox_seq_seq'.*`).ReplaceAllString(dump, ""))
			f.config["postgres.url"] = f.db.URL()
			for range 5 {
				f.insert(3, "order-1")
			}
			f.db.Exec(c.touch)
			f.mustRun("recover", "--backfill")
			f.assertDeliveredOnce()
		})
	}
}

func TestAcceptingALossKeepsTheBackfillUnderWay(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(*fixture){
		"slot kept": func(f *fixture) { f.db.Exec("ALTER PUBLICATION " + f.name + " OWNER TO " + f.db.NewRole("SUPERUSER")) },
		"slot gone": (*fixture).dropSlot,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.db.Exec("ALTER TABLE outbox ADD seq serial")
			f.config["source.backfill"] = "all"
			f.insert(3, "order-1")
			f.interrupt("lsn IS NOT NULL")
			harm(f)
			f.mustRun("recover", "--accept-loss")
			f.assertDeliveredOnce()
		})
	}
}

func TestAnInterruptedBackfillLeavesLaterRowsToTheSlot(t *testing.T) {
	t.Parallel()
	for _, backfill := range []string{"none", "all"} {
		t.Run(backfill, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.config["source.backfill"] = backfill
			if old := f.insert(1, "order-1"); backfill == "none" {
				f.forget(old...)
			}
			f.interrupt("backfill_rows IS NOT NULL OR lsn IS NOT NULL AND backfill IS NULL")
			f.db.Exec("DELETE FROM outbox WHERE id = $1", f.insert(1, "order-2")[0])
			f.insert(1, "order-2")
			f.start()
			f.assertDeliveredOnce()
		})
	}
}

func TestAnInterruptedBackfillKeepsARowThatIsUpdated(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["source.backfill"] = "all"
	f.insert(1, "order-1", "order-2")
	f.interrupt("backfill_rows IS NOT NULL")
	f.db.Exec("UPDATE outbox SET type = 'Moved' WHERE aggregateid = 'order-1'")
	f.start()
	f.assertDeliveredOnce()
}

func TestSentRowsStaySentWhenTheSequenceRestarts(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.insert(20, "order-1")
	f.relayAllAndStop()
	f.db.Exec("ALTER SEQUENCE outbox_seq_seq RESTART")
	f.start()
	f.insert(2, "order-1")
	f.awaitSnapshot()
	f.db.Exec("DELETE FROM outbox")
	f.assertDeliveredOnce()
}

func TestASequenceThatIsSetToItsNextValueIsNoGap(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.start().Stop()
	f.insert(3, "order-1")
	f.db.Exec("SELECT setval('outbox_seq_seq', 4, false)")
	f.relayAllAndStop()
	f.db.Exec("DELETE FROM outbox")
	f.assertDeliveredOnce()
}

// setupUntimed makes a polled table whose created_at is the time of the transaction, which does not give the order.
func setupUntimed(t *testing.T) *fixture {
	t.Helper()
	f := setupPolling(t)
	f.db.Exec("ALTER TABLE outbox ADD created_at timestamptz NOT NULL DEFAULT now()")
	f.mustRun("init", "--track")
	f.start().Stop()
	return f
}

func (f *fixture) assertRecoversByAGuess() {
	f.t.Helper()
	if output := f.mustRun("recover", "--backfill"); !strings.Contains(output, "is a guess") {
		f.t.Errorf("recover does not say that it guessed: %s", output)
	}
	f.assertDeliveredOnce()
}

func TestWithoutATimeRecoverKeepsASoundSeq(t *testing.T) {
	t.Parallel()
	f := setupUntimed(t)
	slow := f.db.Begin()
	_, err := slow.Exec(t.Context(), "SELECT pg_current_xact_id()")
	bed.Must(t, err)
	f.insert(1, "order-1")
	f.insertIn(slow, 1, "order-1")
	bed.Must(t, slow.Commit(t.Context()))
	f.db.Exec("ALTER SEQUENCE outbox_seq_seq NO MAXVALUE")
	f.assertRecoversByAGuess()
}

func TestWithoutATimeRecoverOrdersARestartedSeqByTxid(t *testing.T) {
	t.Parallel()
	f := setupUntimed(t)
	f.insert(3, "order-1")
	f.db.Exec("ALTER SEQUENCE outbox_seq_seq RESTART")
	f.insert(2, "order-1")
	f.assertRecoversByAGuess()
}

func TestWithoutATimeRecoverOrdersACachedSeqByTxid(t *testing.T) {
	t.Parallel()
	f := setupUntimed(t)
	f.db.Exec("ALTER SEQUENCE outbox_seq_seq CACHE 20")
	f.insertInTurn(6)
	relay := f.launch()
	relay.WaitLog("stopped at a gap", "has a cache")
	relay.Stop()
	f.mustRun("init", "--track")
	f.assertRecoversByAGuess()
}

func TestAReplacedTablesEventsComeBeforeTheBackfill(t *testing.T) {
	t.Parallel()
	for name, published := range map[string]bool{"left out": false, "published later": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.db.Exec("ALTER TABLE outbox ADD seq serial")
			f.start().Stop()
			f.insert(2, "order-1")
			f.db.Exec("ALTER TABLE outbox RENAME TO former; CREATE TABLE outbox (LIKE former INCLUDING ALL)")
			f.insert(2, "order-1")
			if published {
				f.db.Exec("ALTER PUBLICATION " + f.name + " ADD TABLE outbox")
				f.insert(2, "order-1")
			}
			f.mustRun("recover", "--backfill")
			f.insert(1, "order-1")
			f.start()
			f.assertDelivered()
		})
	}
}

func TestAReplacedTablesEventsComeFirstEvenIfItsSuccessorWasFilledBefore(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec("ALTER TABLE outbox ADD seq serial")
	f.db.Exec("CREATE PUBLICATION " + f.name + " FOR ALL TABLES WITH (publish = 'insert')")
	f.start().Stop()
	f.insert(1, "order-1")
	f.db.Exec("CREATE TABLE next (LIKE outbox INCLUDING ALL); INSERT INTO next SELECT * FROM outbox")
	f.insert(2, "order-1")
	f.db.Exec("ALTER TABLE outbox RENAME TO former; ALTER TABLE next RENAME TO outbox")
	f.insert(2, "order-1")
	f.mustRun("recover", "--backfill")
	f.start()
	f.assertDelivered()
}

func TestOldRowsThatAnOpenTransactionUpdatesStayLeftOut(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	f.config["source.backfill"] = "none"
	f.db.Exec("ALTER TABLE outbox ADD seq serial")
	f.forget(f.insert(5, "old-1")...)
	open := f.db.Begin()
	f.insertIn(open, 1, "order-1")
	f.forget(f.insert(5, "old-2")...)
	_, err := open.Exec(t.Context(), "UPDATE outbox SET type = 'Migrated'")
	bed.Must(t, err)
	relay := f.launch()
	f.db.Await("SELECT EXISTS (SELECT FROM pg_replication_slots)")
	bed.Must(t, open.Commit(t.Context()))
	relay.WaitMode("wal")
	f.assertDeliveredOnce()
	if count := f.kafka.Count(f.topic); count != 1 {
		t.Errorf("%d records, want only the new row", count)
	}
}

func TestADrainPassesOverNoneOfTheSuccessorsEvents(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["kafka.delivery"] = "exactly-once"
	f.db.Exec("CREATE PUBLICATION " + f.name + " FOR ALL TABLES WITH (publish = 'insert')")
	f.start().Stop()
	f.db.Exec("CREATE SCHEMA next; CREATE TABLE next.outbox (LIKE outbox INCLUDING DEFAULTS)")
	early := f.db.Begin()
	_, err := early.Exec(t.Context(), "SET LOCAL search_path = next")
	bed.Must(t, err)
	f.insertIn(early, 2, "order-1")
	bed.Must(t, early.Commit(t.Context()))
	f.db.Exec("DELETE FROM next.outbox")
	f.insert(2, "order-2")
	f.db.Exec("ALTER TABLE outbox RENAME TO former; ALTER TABLE next.outbox SET SCHEMA public")
	f.mustRun("recover", "--backfill")
	f.start()
	f.assertDelivered()
}

func TestAcceptingALossGivesUpABackfillWhoseColumnWasReplaced(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.forget(f.insert(3, "order-1")...)
	f.mustRun("init", "--track")
	f.config["source.backfill"] = "all"
	f.interrupt("backfill IS NOT NULL")
	f.db.Exec("ALTER TABLE outbox DROP payload; ALTER TABLE outbox ADD payload jsonb")
	f.mustRun("recover", "--accept-loss")
	f.insert(1, "order-2")
	f.start()
	f.assertDeliveredOnce()
	if count := f.kafka.Count(f.topic); count != 1 {
		t.Errorf("%d records, want only the new row", count)
	}
}

func TestWritersThatOverlapAfterAHarmlessChangeOfTheSequenceAreNoGap(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.insert(1, "order-1")
	f.relayAllAndStop()
	f.db.Exec("ALTER SEQUENCE outbox_seq_seq NO MAXVALUE")
	slow := f.db.Begin()
	f.insertIn(slow, 1, "order-1")
	f.insert(1, "order-2")
	f.insertIn(slow, 1, "order-1")
	bed.Must(t, slow.Commit(t.Context()))
	f.db.Exec("SELECT setval('outbox_seq_seq', max(seq) + 1, false) FROM outbox")
	f.start()
	f.assertDeliveredOnce()
}
