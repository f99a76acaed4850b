package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestAColumnThatIsMappedLaterDoesNotEmptyTheBacklog(t *testing.T) {
	t.Parallel()
	for mode, c := range map[string]struct{ setting, column, sign string }{
		"poll": {"outbox.columns.payload", "body", "was replaced or added"},
		"wal":  {"outbox.columns.key", "entity", "older shape"},
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			f := setupTracked(t, sharedPostgres())
			f.config["source.mode"] = mode
			relay := f.start()
			relay.WaitMode(mode)
			f.awaitSnapshot()
			relay.Stop()
			f.insert(3, "order-1")
			f.db.Exec("ALTER TABLE outbox ADD body jsonb, ADD entity text")
			f.interrupt("layout::text LIKE '%entity%'")

			f.config[c.setting] = c.column
			relay = f.launch()
			relay.WaitLog("level=ERROR", c.sign, c.column)
			relay.Stop()
			f.config[c.setting] = nil
			relay = f.start()
			f.assertDeliveredOnce()
			f.awaitSnapshot()
			relay.Stop()

			f.db.Exec("INSERT INTO outbox (aggregatetype, aggregateid, type, body, entity) VALUES ($1, 'order-1', 'created', '{}', 'order-1')", f.name)
			f.config[c.setting] = c.column
			relay = f.start()
			f.kafka.Await(f.topic, 4)
			assertNoGap(t, relay)
		})
	}
}

func TestOnlyRowsFromBeforeAMigrationAreAGap(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ change, sign string }{
		"sequence": {"ALTER SEQUENCE outbox_seq_seq NO MAXVALUE", "was altered"},
		"column":   {"ALTER TABLE outbox DROP payload, ADD payload jsonb", "was replaced"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			f.track()
			f.db.Exec("CREATE TABLE migrations (version int)")
			relay := f.start()
			f.insert(2, "order-1")
			f.awaitSnapshot()
			f.db.Exec(c.change)
			f.insert(2, "order-1")
			f.assertDeliveredOnce()
			f.awaitSnapshot()
			relay.Stop()
			assertNoGap(t, relay)

			// These rows come before the change, although their transaction id is the higher one.
			migration := f.db.Begin()
			_, err := migration.Exec(t.Context(), "INSERT INTO migrations VALUES (1)")
			bed.Must(t, err)
			f.insert(2, "order-1")
			_, err = migration.Exec(t.Context(), c.change)
			bed.Must(t, err)
			bed.Must(t, migration.Commit(t.Context()))
			f.launch().WaitLog("stopped at a gap", c.sign)
		})
	}
}

func TestARowThatAnAlteredSequenceWaitedForIsAGap(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.start().Stop()
	// The writer has its number before the ALTER begins, and its transaction id only afterwards.
	f.db.Exec("SELECT nextval('outbox_seq_seq')")
	writer := f.db.Begin()
	_, err := writer.Exec(t.Context(), "SELECT nextval('outbox_seq_seq')")
	bed.Must(t, err)
	altered := make(chan error, 1)
	go func() { altered <- f.db.Try("ALTER SEQUENCE outbox_seq_seq NO MAXVALUE") }()
	f.db.Await("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation')")
	f.insertIn(writer, 1, "order-1")
	bed.Must(t, writer.Commit(t.Context()))
	bed.Must(t, <-altered)
	f.launch().WaitLog("stopped at a gap", "was altered")
}

func TestAnAddedColumnDoesNotHideThatAPartitionWasUnlogged(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.partition()
	relay := f.startStreaming()
	f.awaitSnapshot()
	relay.Stop()
	f.db.Exec("ALTER TABLE early SET UNLOGGED")
	f.db.Exec("ALTER TABLE outbox ADD note text, ADD noted timestamptz DEFAULT now()")
	f.insert(2, "order-1")
	f.db.Exec("ALTER TABLE early SET LOGGED")
	f.launch().WaitLog("stopped at a gap", "SET UNLOGGED")
	f.mustRun("recover", "--backfill")
	f.insert(1, "order-1")
	f.assertDelivered()
}
