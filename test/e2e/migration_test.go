package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// interrupt kills a relay that cannot reach Kafka, once its checkpoint meets the condition.
func (f *fixture) interrupt(condition string) {
	f.t.Helper()
	link := f.kafkaLink()
	link.Cut()
	relay := f.launch()
	f.db.Await("SELECT " + condition + " FROM outbox_relay.checkpoint")
	relay.Kill()
	link.Heal()
}

func TestATableThatIsReplacedAndPutBackLosesNothing(t *testing.T) {
	t.Parallel()
	for name, where := range map[string]string{"scan": "", "backfill": "seq > 0"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			f.track()
			f.config["source.backfill_where"] = where
			f.insert(3, "order-1", "order-2")
			f.interrupt("scan_to IS NOT NULL")
			migration := f.db.Begin()
			_, err := migration.Exec(t.Context(), "ALTER TABLE outbox RENAME TO former; CREATE TABLE outbox (LIKE former INCLUDING ALL)")
			bed.Must(t, err)
			relay := f.launch()
			f.commitOnceRead(migration)
			relay.WaitLog("stopped at a gap")
			relay.Stop()

			f.db.Exec("DROP TABLE outbox; ALTER TABLE former RENAME TO outbox")
			f.assertSQLRefused("DELETE FROM outbox", "unsent row")
			f.launch()
			f.assertDeliveredOnce()
		})
	}
}

// launchAndMigrate starts a relay on a partitioned table, and has a migration take the lock straight after its first read.
func (f *fixture) launchAndMigrate(migration string) *bed.Relay {
	f.t.Helper()
	const waits = `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation' AND `
	obstacle := f.db.Begin()
	_, err := obstacle.Exec(f.t.Context(), "LOCK TABLE rest")
	bed.Must(f.t, err)
	relay := f.launch()
	// The lock's session only measures the backlog.
	f.db.Await(waits + "query NOT LIKE 'SELECT min(created)%')")
	done := make(chan error, 1)
	go func() { done <- f.db.Try(migration) }()
	f.db.Await(waits+"query = $1)", migration)
	bed.Must(f.t, obstacle.Rollback(f.t.Context()))
	bed.Must(f.t, <-done)
	return relay
}

func TestAScanDoesNotPassTheRowsOfAPartitionThatLeaves(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	f.start().Stop()
	f.insert(1, "order-1")
	f.insert(9000, "order-2")
	// A scan that is resumed is the first to read the table.
	f.interrupt("scan_to IS NOT NULL")
	f.config["kafka.delivery"] = "exactly-once"
	relay := f.launchAndMigrate("ALTER TABLE outbox DETACH PARTITION early")
	relay.WaitLog("stopped at a gap", "unsent rows have left")
	if count := f.kafka.Count(f.topic); count > 0 {
		t.Errorf("%d events overtook the gap", count)
	}
	f.db.Exec("ALTER TABLE outbox ATTACH PARTITION early FOR VALUES IN ('order-1')")
	f.mustRun("recover", "--backfill")
	f.assertDeliveredOnce()
}

func TestAPartitionThatLeavesAsABackfillBeginsIsPublished(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	f.config["source.backfill"] = "all"
	f.insert(1, "order-2")
	// A row that predates the tracking calls for a backfill.
	f.db.Exec("SET LOCAL outbox_relay.restoring = on; UPDATE outbox SET txid = 0")
	f.insert(2, "order-1")
	f.interrupt("backfill IS NOT NULL")
	relay := f.launchAndMigrate("DROP TABLE early")
	f.db.Await("SELECT backfill IS NULL FROM outbox_relay.checkpoint")
	if count := f.kafka.Count(f.topic); count != 3 {
		t.Fatalf("the backfill ended with %d of 3 events", count)
	}
	assertNoGap(t, relay)
}

func TestAPartitionThatLeavesBeforeAChosenBackfillEndsIsAGap(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	f.config["source.backfill_where"] = "aggregateid <> 'order-3'"
	f.forget(f.insert(1, "order-3")...)
	f.forget(f.insert(2, "order-1")...)
	f.insert(1, "order-2")
	f.interrupt("backfill IS NOT NULL")
	f.db.Exec("DROP TABLE early")
	f.assertStopsUntilRecover(f.launch(), "(2 from public.outbox)")
}

// Above READ COMMITTED, Postgres still routes rows to such a partition, though neither queries nor the stream show them.
func TestAPartitionThatIsBeingDetachedTakesNoEvent(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	f.db.Exec("DROP TABLE rest")
	relay := f.start()
	writer := f.db.Begin()
	_, err := writer.Exec(t.Context(), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT FROM outbox")
	bed.Must(t, err)
	done := make(chan error, 1)
	go func() { done <- f.db.Try("ALTER TABLE outbox DETACH PARTITION early CONCURRENTLY") }()
	f.db.Await("SELECT EXISTS (SELECT FROM pg_inherits WHERE inhdetachpending)")
	_, refusal := writer.Exec(t.Context(), "INSERT INTO outbox (aggregatetype, aggregateid, type) VALUES ($1, 'order-1', 'created')", f.name)
	commit := writer.Commit(t.Context())
	bed.Must(t, <-done)

	f.db.Exec("CREATE TABLE rest PARTITION OF outbox DEFAULT")
	f.insert(2, "order-2")
	f.assertDeliveredOnce()
	assertNoGap(t, relay)
	if commit == nil {
		t.Fatal("an event was committed, and is neither published nor reported")
	}
	assertMentions(t, refusal.Error(), "is being detached")
}

func TestAPollingRelayFollowsAChangeOfType(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.start()
	f.db.Exec("ALTER TABLE outbox ALTER payload TYPE bytea USING convert_to(payload::text, 'UTF8')")
	f.db.Exec("INSERT INTO outbox (aggregatetype, aggregateid, payload) VALUES ($1, 'order-1', 'created')", f.name)
	if value := f.kafka.Await(f.topic, 1)[0].Value; string(value) != "created" {
		t.Errorf("the record's value is %q", value)
	}
}

func TestATableThatBecomesUnloggedStopsAPollingRelay(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	relay := f.start()
	f.db.Exec("ALTER TABLE outbox SET UNLOGGED")
	relay.Result().AssertFails(2, "table public.outbox is unlogged")
}
