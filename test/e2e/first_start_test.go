package e2e

import (
	"fmt"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestOldRowsCallForAChoice(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.forget(f.insert(2, "order-1")...)
	f.run("run").AssertFails(2, "already has rows", "source.backfill", "may not be in order")
	f.config["source.backfill_where"] = "true); DROP TABLE outbox; --"
	f.run("run").AssertFails(2, "source.backfill_where")
	f.config["source.backfill_where"], f.config["source.backfill"] = nil, "none"
	f.start()
	f.insert(2, "order-1")
	f.assertDeliveredOnce()
}

func TestBackfillMeetsTheStreamUnderWrites(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["source.backfill"] = "all"
	f.db.Exec("ALTER TABLE outbox ADD seq serial")
	f.insert(600, orderKeys(20)...)
	// The heap is no longer in the order of insertion.
	f.db.Exec("UPDATE outbox SET type = 'Moved' WHERE seq % 7 = 0")
	stop := f.keepWriting(orderKeys(20)...)
	relay := f.start()
	relay.WaitMode("wal")
	f.insert(1, "late")
	stop()
	f.awaitAcknowledged()
	f.assertDeliveredOnce()
}

func TestACrashDuringBackfillKeepsTheSlot(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["source.backfill"] = "all"
	f.db.Exec("ALTER TABLE outbox ADD seq serial")
	f.insert(10, "order-1")
	link := f.kafkaLink()
	link.Cut()
	relay := f.start()
	relay.WaitMode("backfill")
	f.db.Await("SELECT count(backend_xmin) = 0 FROM pg_stat_activity WHERE application_name = 'outbox-relay' AND datname = current_database()")
	relay.Kill()
	f.insert(2, "only-in-the-slot")
	f.db.Exec("DELETE FROM outbox WHERE aggregateid = 'only-in-the-slot'")
	f.insert(2, "order-1")
	link.Heal()
	f.start()
	f.assertDelivered()
}

func TestAnExistingSlotIsTakenOverWhereItStands(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.forget(f.insert(2, "order-1")...)
	f.db.Exec("CREATE TABLE other (id int PRIMARY KEY, body text); CREATE PUBLICATION shared FOR TABLE other")
	f.db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", f.name)
	f.config["postgres.publication"], f.config["source.max_row_size"] = "shared", "1MiB"
	f.run("run").AssertFails(2, "cannot be taken over", "does not include public.outbox")
	f.db.Exec("ALTER PUBLICATION shared ADD TABLE outbox")
	f.insert(2, "order-1")
	f.db.Exec("INSERT INTO other VALUES (1, 'small'), (2, repeat('x', 3000000)); UPDATE other SET id = -id")
	f.insert(2, "order-1")
	f.start()
	f.assertDeliveredOnce()
}

func TestSetUpMistakesEndTheProcess(t *testing.T) {
	t.Parallel()
	f := setup(t)
	role := func(options string) bed.Config { return bed.Config{"postgres.url": f.db.URLAs(f.db.NewRole(options))} }
	slot := func(db *bed.DB, twoPhase bool) bed.Config {
		name := bed.Name("slot")
		db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput', false, $2)", name, twoPhase)
		return bed.Config{"postgres.slot": name}
	}
	f.db.Exec(`CREATE TABLE derived (id int, aggregatetype text, payload text, aggregateid text GENERATED ALWAYS AS (payload) STORED);
		CREATE UNLOGGED TABLE fleeting (LIKE outbox)`)
	base := f.config
	for _, c := range []struct {
		change bed.Config
		want   string
	}{
		{bed.Config{"outbox.table": "Outbox"}, "correct outbox.table"},
		{bed.Config{"outbox.columns.key": "aggregate_id"}, "set outbox.columns.key to one of id, aggregatetype"},
		{bed.Config{"outbox.table": "derived"}, "is generated"},
		{bed.Config{"outbox.table": "fleeting"}, "SET LOGGED"},
		{bed.Config{"postgres.url": f.db.Server.URL("absent")}, "correct postgres.url"},
		{role(""), "REPLICATION;"},
		{role("REPLICATION"), "init --print"},
		{slot(f.db, true), "prepared transactions"},
		{slot(f.db.Server.NewDatabase(t), false), "another database"},
	} {
		f.config = base.With(c.change)
		f.run("run").AssertFails(2, c.want)
	}
	guest := f.db.NewRole("REPLICATION")
	f.db.Exec(fmt.Sprintf("GRANT ALL ON SCHEMA outbox_relay TO %[1]s; GRANT ALL ON ALL TABLES IN SCHEMA outbox_relay, public TO %[1]s", guest))
	f.config = base.With(bed.Config{"postgres.url": f.db.URLAs(guest)})
	f.run("run").AssertFails(2, "have a DBA run: CREATE PUBLICATION")

	setupOn(t, bed.StartPostgres(t, bed.Settings{"wal_level": "replica"}), sharedKafka()).run("run").AssertFails(2, "wal_level = logical")
}

func TestAnAdoptedBacklogUnderPartitionNamesIsDelivered(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec("DROP TABLE outbox;" + bed.PlainOutbox + ` PARTITION BY HASH (id);
		CREATE TABLE outbox_0 PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE outbox_1 PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		CREATE PUBLICATION ` + f.name + " FOR TABLE outbox")
	f.db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", f.name)
	f.insert(10, "order-1")
	f.run("run").AssertFails(2, "under their partitions' names")
	f.db.Exec("ALTER PUBLICATION " + f.name + " SET (publish_via_partition_root = true)")
	f.insert(10, "order-1")
	f.start()
	f.assertDeliveredOnce()
}
