package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestAStreamingRelayOutlastsBrokenTracking(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ harm, lacks string }{
		"index dropped":    {"DROP INDEX outbox_txid_seq_idx", "index on (txid, seq)"},
		"triggers toggled": {"ALTER TABLE outbox DISABLE TRIGGER ALL; ALTER TABLE outbox ENABLE TRIGGER ALL", "ENABLE ALWAYS"},
		"triggers dropped": {`DROP TRIGGER outbox_relay_guard_row ON outbox; DROP TRIGGER outbox_relay_guard_insert ON outbox;
			DROP TRIGGER outbox_relay_guard_truncate ON outbox`, "triggers are dropped"},
		"sequence cached": {"ALTER SEQUENCE outbox_seq_seq CACHE 20", "has a cache"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupTracked(t, sharedPostgres())
			f.config["outbox.retention"] = "1s"
			relay := f.startStreaming()
			f.db.Exec(c.harm)
			relay.WaitMetric("tracking_broken", bed.Is(1))
			f.insertInTurn(4)
			f.assertDelivered()
			f.run("status").AssertPrints(0, c.lacks, "init --track")
			f.assertDiagnosis(0, "warn table: "+c.lacks)

			f.run("init", "--track").AssertPrints(0, "is now tracked")
			relay.WaitMetric("tracking_broken", bed.Is(0))
			f.insert(2, "order-1")
			f.assertDelivered()
			f.awaitRowsLeft(0)
			assertNoGap(t, relay)
		})
	}
}

func TestATableWithoutItsIndexIsStillPolledAndReplayed(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	relay := f.start()
	f.db.Exec("DROP INDEX outbox_txid_seq_idx")
	relay.WaitLog("index on (txid, seq) is missing")
	f.insert(2, "order-1")
	f.assertDeliveredOnce()
	f.awaitSnapshot()
	f.run("replay", "--all").AssertPrints(0, "2 events")
	assertNoGap(t, relay)
}

func TestAGrantOfReplicationNeedsNoRestart(t *testing.T) {
	t.Parallel()
	f := setupTracked(t, sharedPostgres())
	role := f.useGrantedRole()
	relay := f.start()
	f.insert(2, "order-1")
	f.assertDeliveredOnce()
	f.run("status").AssertPrints(0, "REPLICATION")
	f.db.Exec("ALTER ROLE " + role + " REPLICATION")
	relay.WaitMode("wal")
	f.insert(2, "order-1")
	f.assertDelivered()
}

func TestANewOwnerOfThePublicationCostsNoEvent(t *testing.T) {
	t.Parallel()
	f := setup(t)
	relay := f.start()
	f.db.Exec("ALTER PUBLICATION " + f.name + " OWNER TO " + f.db.NewRole("SUPERUSER"))
	f.insert(2, "order-1")
	f.db.Exec("DELETE FROM outbox")
	relay.WaitLog("stopped at a gap", "OWNER TO", "--accept-loss loses nothing")
	f.mustRun("recover", "--accept-loss")
	f.assertDeliveredOnce()
}

func TestAChildTableIsRefusedInEveryMode(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.db.Exec("CREATE TABLE child () INHERITS (outbox)")
	f.insert(2, "order-1")
	f.run("run").AssertFails(2, "in any mode", "NO INHERIT")
	f.db.Exec("ALTER TABLE child NO INHERIT outbox")
	f.start()
	f.assertDeliveredOnce()
}

func TestARowThatMovesToAnotherPartition(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec(`ALTER TABLE outbox RENAME TO shape; CREATE TABLE outbox (LIKE shape INCLUDING DEFAULTS, done boolean DEFAULT false) PARTITION BY LIST (done);
		CREATE TABLE fresh PARTITION OF outbox FOR VALUES IN (false); CREATE TABLE handled PARTITION OF outbox FOR VALUES IN (true)`)
	f.assertDiagnosis(0, "warn table: to another partition publishes it again")
	f.mustRun("init", "--track")
	f.startStreaming()
	f.insert(2, "order-1")
	f.awaitSnapshot()
	f.assertSQLRefused("UPDATE outbox SET done = true", "moves a row to another partition")
	f.insert(1, "order-1")
	f.assertDeliveredOnce()
}

func TestATableThatWasUnloggedForAWhileIsAGap(t *testing.T) {
	t.Parallel()
	for name, tracked := range map[string]bool{"plain": false, "tracked": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			if tracked {
				f.track()
				f.db.Exec("DROP PUBLICATION " + f.name)
			} else {
				f.db.Exec("ALTER TABLE outbox ADD seq serial")
			}
			// Postgres refuses SET UNLOGGED for a table that a publication lists by name.
			f.db.Exec("CREATE PUBLICATION " + f.name + " FOR ALL TABLES")
			relay := f.startStreaming()
			for _, upkeep := range []string{"TRUNCATE outbox", "VACUUM FULL outbox", "CLUSTER outbox USING outbox_pkey", "ALTER TABLE outbox ADD trace uuid DEFAULT gen_random_uuid()"} {
				f.db.Exec(upkeep)
			}
			f.insert(1, "order-1")
			f.awaitAcknowledged()
			assertNoGap(t, relay)

			migration := f.db.Begin()
			_, err := migration.Exec(t.Context(), "ALTER TABLE outbox SET UNLOGGED")
			bed.Must(t, err)
			f.insertIn(migration, 2, "order-1")
			_, err = migration.Exec(t.Context(), "ALTER TABLE outbox SET LOGGED")
			bed.Must(t, err)
			bed.Must(t, migration.Commit(t.Context()))
			relay.WaitLog("gap", "SET UNLOGGED")
			if !tracked {
				f.mustRun("recover", "--backfill")
			}
			f.insert(1, "order-1")
			f.assertDelivered()
		})
	}
}
