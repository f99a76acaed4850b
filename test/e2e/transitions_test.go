package e2e

import (
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestAStandbyThatIsAwayOnlyDelaysTheStream(t *testing.T) {
	t.Parallel()
	server := bed.StartPostgres(t, nil)
	f := setupOn(t, server, sharedKafka())
	// The setting exists from Postgres 17. On older servers this is one more test of the plain stream.
	waits := f.postgresIsAtLeast(17)
	relay := f.start()
	await := func(slots string) {
		server.Configure(bed.Settings{"synchronized_standby_slots": slots})
		server.Reload()
		f.db.Await("SELECT current_setting('synchronized_standby_slots') = $1", slots)
	}
	if waits {
		f.db.Exec("SELECT pg_create_physical_replication_slot('away', true)")
		await("away")
	}
	f.insert(3, "order-1")
	if waits {
		relay.WaitLog("synchronized_standby_slots")
		relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(3))
		await("")
	}
	f.assertDeliveredOnce()
	if log := relay.Log(); strings.Contains(log, "gap") {
		t.Errorf("the wait was taken for a gap:\n%s", log)
	}
}

func TestTheBudgetHoldsAfterALiveUpgrade(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	f.config["source.wal_budget"] = "20MiB"
	link := f.kafkaLink()
	f.start()
	f.mustRun("init", "--track")
	f.insert(1, "order-1")
	f.awaitSnapshot()
	link.Cut()
	f.insert(5, "order-1")
	f.burnWAL(3)
	f.db.Await("SELECT NOT EXISTS (SELECT FROM pg_replication_slots)")
	link.Heal()
	f.assertDelivered()
}

func TestANewSlotsSnapshotIsNotHeldThroughAnOutage(t *testing.T) {
	t.Parallel()
	f := setupTracked(t, bed.StartPostgres(t, nil))
	link := f.kafkaLink()
	link.Cut()
	writer := f.db.Begin()
	f.insertIn(writer, 1, "order-1")
	relay := f.start()
	relay.WaitLog("creating the slot waits")
	f.insert(1, "order-2")
	relay.WaitLog("Kafka does not take events")
	bed.Must(t, writer.Commit(t.Context()))
	f.db.Await("SELECT confirmed_flush_lsn IS NOT NULL FROM pg_replication_slots")
	f.db.Await("SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'walsender')")
	link.Heal()
	relay.WaitMode("wal")
	f.assertDelivered()
}

func TestTheSlotIsGuardedBeforeKafkaAnswers(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["kafka.delivery"], f.config["source.backfill"] = "exactly-once", "none"
	link := f.kafkaLink()
	link.Cut()
	relay := f.launch()
	f.db.Await("SELECT lsn IS NOT NULL FROM outbox_relay.checkpoint")
	f.insert(1, "order-1")
	f.dropSlot()
	link.Heal()
	relay.WaitLog("stopped at a gap", "is gone")
}

func TestAPartitionedTablesSlotIsReadBeforePollingBegins(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.partition()
	f.startStreaming().Stop()
	f.insert(3, "order-1", "order-2")
	f.db.Exec("DROP TABLE early")
	f.config["source.mode"] = "poll"
	f.start().WaitMode("poll")
	f.insert(1, "order-2")
	f.assertDelivered()
}

func TestRowsFromAnotherClusterAreNotPassedOver(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.insert(3, "order-1")
	f.db.Exec("ALTER TABLE outbox DISABLE TRIGGER outbox_relay_guard_row; UPDATE outbox SET txid = txid + 1e9; " +
		"ALTER TABLE outbox ENABLE ALWAYS TRIGGER outbox_relay_guard_row")
	_, fix, found := strings.Cut(f.run("run").AssertFails(2, "another cluster").Stderr, "owner run: ")
	if !found {
		t.Fatal("the message has no fix")
	}
	f.db.Exec(fix)
	f.start()
	f.assertDeliveredOnce()
}

func TestTrackingLostWhilePollingStaysAGap(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	relay := f.start()
	f.db.Exec("ALTER TABLE outbox DISABLE TRIGGER USER")
	relay.WaitLog("stopped at a gap", "lost its tracking")
	relay.Stop()
	f.forget(f.insert(1, "order-1")...)
	f.db.Exec("DELETE FROM outbox")
	f.mustRun("init", "--track", "--despite-deletes")
	f.launch().WaitLog("stopped at a gap", "lost its tracking")
	f.mustRun("recover", "--backfill")
	f.insert(1, "order-1")
	f.assertDeliveredOnce()
}

func TestChangesThatWouldLoseEventsOrLeakASlotAreRefused(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.start().Stop()
	f.config["postgres.slot"] = f.name + "_new"
	f.run("run").AssertFails(2, "set postgres.slot back")
	f.config["postgres.slot"] = nil
	relay := f.start()
	f.db.Exec("CREATE TABLE outbox_2027 () INHERITS (outbox)")
	relay.WaitLog("other tables inherit from")
}
