package e2e

import (
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// deleteUnguarded deletes the rows of order-1 while the table's row trigger is off.
func (f *fixture) deleteUnguarded(table string) {
	f.t.Helper()
	f.db.Exec("ALTER TABLE " + table + " DISABLE TRIGGER outbox_relay_guard_row; DELETE FROM outbox WHERE aggregateid = 'order-1'; " +
		"ALTER TABLE " + table + " ENABLE ALWAYS TRIGGER outbox_relay_guard_row")
}

// assertStopsUntilRecover also checks that no later event goes out before recover, and that all do afterwards.
func (f *fixture) assertStopsUntilRecover(relay *bed.Relay, what string) {
	f.t.Helper()
	before := f.kafka.Count(f.topic)
	f.insert(2, "order-2")
	relay.WaitLog("stopped at a gap", what)
	if status := f.mustRun("status"); !strings.Contains(status, "Stopped at a gap") || !strings.Contains(status, what) {
		f.t.Errorf("status does not show the gap: %s", status)
	}
	if after := f.kafka.Count(f.topic); after != before {
		f.t.Errorf("%d events overtook the gap", after-before)
	}
	f.mustRun("recover", "--backfill")
	relay.WaitReady()
	f.insert(2, "order-2")
	f.assertDeliveredOnce()
}

func assertNoGap(t *testing.T, relay *bed.Relay) {
	t.Helper()
	if log := relay.Log(); strings.Contains(log, "gap") {
		t.Errorf("the relay saw a gap:\n%s", log)
	}
}

func TestAPartitionThatLeavesWithUnsentRowsIsAGap(t *testing.T) {
	t.Parallel()
	for name, removal := range map[string]string{
		"dropped":   "DROP TABLE early",
		"detached":  "ALTER TABLE outbox DETACH PARTITION early",
		"truncated": "TRUNCATE early", // It is newer than init, and so has no trigger for that.
		"emptied while detached": `ALTER TABLE outbox DETACH PARTITION early; DELETE FROM early;
			ALTER TABLE outbox ATTACH PARTITION early FOR VALUES IN ('order-1')`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			f.partition()
			f.start().Stop()
			f.forget(f.insert(3, "order-1")...)
			f.insert(1, "order-2")
			f.db.Exec(removal)
			f.assertStopsUntilRecover(f.launch(), "unsent rows have left the table (3 from public.outbox)")
		})
	}
}

func TestAPartitionThatComesAndGoesBetweenPollsIsAGapForEachRelay(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	other := f.config.With(bed.Config{"name": f.name + "_other", "outbox.topic": f.topic + ".other"})
	f.binary.Start(t, other, "run").Stop()
	relay := f.start()
	f.db.Exec(`CREATE TABLE brief PARTITION OF outbox FOR VALUES IN ('order-3');
		INSERT INTO outbox (aggregatetype, aggregateid, type) VALUES ('lost', 'order-3', 'created'); DROP TABLE brief`)
	f.assertStopsUntilRecover(relay, "unsent rows have left")
	f.binary.Launch(t, other, "run").WaitLog("stopped at a gap", "unsent rows have left")
}

func TestRecoverPublishesAPartitionThatWasAttachedAgain(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	f.start().Stop()
	f.insert(3, "order-1", "order-2")
	f.db.Exec("ALTER TABLE outbox DETACH PARTITION early")
	relay := f.launch()
	relay.WaitLog("stopped at a gap")
	f.db.Exec("ALTER TABLE outbox ATTACH PARTITION early FOR VALUES IN ('order-1')")
	f.assertStopsUntilRecover(relay, "unsent rows have left")
}

func TestDroppingASentPartitionIsNoGap(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	f.useGrantedRole()
	relay := f.start()
	f.insert(1500, "order-1", "order-2")
	f.awaitSnapshot()
	relay.Stop()

	// A rollback leaves a hole in seq, which is no loss.
	f.db.Exec("BEGIN; INSERT INTO outbox (aggregatetype, aggregateid, type) VALUES ('undone', 'order-1', 'created'); ROLLBACK")
	f.insert(3, "order-2")
	f.db.Exec("DROP TABLE early; CREATE TABLE late PARTITION OF outbox FOR VALUES IN ('order-3')")
	relay = f.start()
	f.insert(3, "order-3")
	f.awaitSnapshot()
	stop := f.keepWriting("order-2")
	f.db.Exec("DROP TABLE late")
	stop()
	f.assertDeliveredOnce()
	assertNoGap(t, relay)
	// Another test's open transaction can hold the last receipts back, until a later scan is stored.
	bed.Eventually(t, "the receipts of sent rows to go", func() bool {
		f.insert(1, "order-2")
		return bed.Value[bool](f.db, "SELECT min(seq) IS NULL OR min(seq) > 3000 FROM outbox_relay.receipt")
	})
}

func TestTriggersThatWereOffForAWhileAreAGap(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		table, tamper func(*fixture)
	}{
		"enabled again": {(*fixture).track, func(f *fixture) { f.deleteUnguarded("outbox") }},
		"on a partition": {(*fixture).partition, func(f *fixture) {
			f.db.Exec("ALTER TABLE early DISABLE TRIGGER outbox_relay_guard_receipt")
			f.forget(f.insert(1, "order-1")...)
			f.db.Exec("ALTER TABLE early ENABLE ALWAYS TRIGGER outbox_relay_guard_receipt")
			f.deleteUnguarded("early")
		}},
		"put back by init": {(*fixture).track, func(f *fixture) {
			f.db.Exec("DROP TRIGGER outbox_relay_guard_row ON outbox; DELETE FROM outbox")
			f.mustRun("init", "--track", "--despite-deletes")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			c.table(f)
			f.start().Stop()
			f.forget(f.insert(3, "order-1")...)
			c.tamper(f)
			f.assertStopsUntilRecover(f.launch(), "lost its tracking")
		})
	}
}

func TestTriggersThatWereOffBetweenPollsAreAGap(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	relay := f.start()
	f.deleteUnguarded("outbox")
	f.assertStopsUntilRecover(relay, "lost its tracking")
}

func TestAPartitionWhoseTriggersAreOffMakesTheTablePlain(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	f.db.Exec("ALTER TABLE early DISABLE TRIGGER USER")
	f.run("run").AssertFails(2, "needs a tracked table")
	f.mustRun("init", "--track")
	f.start()
}

func TestASlotStandsInForTriggersThatWereOff(t *testing.T) {
	t.Parallel()
	f := setupTracked(t, sharedPostgres())
	f.startStreaming().Stop()
	f.insert(3, "order-1", "order-2")
	f.deleteUnguarded("outbox")
	f.config["source.mode"] = "poll"
	relay := f.start()
	relay.WaitMode("poll")
	f.insert(1, "order-2")
	f.assertDelivered()
	assertNoGap(t, relay)
}

func TestALostSlotDoesNotHealFromATableWhoseTriggersWereOff(t *testing.T) {
	t.Parallel()
	f := setupTracked(t, sharedPostgres())
	f.startStreaming().Stop()
	f.forget(f.insert(3, "order-1")...)
	f.deleteUnguarded("outbox")
	f.dropSlot()
	f.assertStopsUntilRecover(f.launch(), "the table cannot stand in")
}

func TestUpkeepOfATrackedTableIsNoGap(t *testing.T) {
	t.Parallel()
	for name, table := range map[string]func(*fixture){"whole": (*fixture).track, "partitioned": (*fixture).partition} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			table(f)
			relay := f.start()
			f.db.Exec("ALTER TABLE outbox ADD tenant text")
			f.mustRun("init", "--track")
			// Mapping another column has init replace the triggers.
			f.binary.MustRun(t, f.config.With(bed.Config{"outbox.headers": []map[string]string{{"name": "tenant", "column": "tenant"}}}), "init")
			f.insert(2, "order-1", "order-2")
			f.assertSQLRefused("UPDATE outbox SET tenant = 'north'", "published column")
			f.db.Exec("VACUUM (FULL, FREEZE) outbox, pg_trigger, pg_depend")
			f.insert(2, "order-1", "order-2")
			f.assertDeliveredOnce()
			assertNoGap(t, relay)
		})
	}
}

func TestReceiptsOutlastARestore(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.partition()
	f.start().Stop()
	f.insert(3, "order-1", "order-2")
	f.restoreInto(sharedPostgres())
	f.mustRun("recover", "--backfill")
	f.assertDeliveredOnce()
	f.forget(f.insert(2, "order-1")...)
	f.db.Exec("DROP TABLE early")
	f.assertStopsUntilRecover(f.launch(), "(2 from public.outbox)")
}

func TestAnUnloggedPartitionIsRefused(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.partition()
	relay := f.startStreaming()
	f.db.Exec("CREATE UNLOGGED TABLE fast PARTITION OF outbox FOR VALUES IN ('order-3')")
	f.insert(1, "order-3")
	relay.Result().AssertFails(2, "partition fast of public.outbox is unlogged")
}
