package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestInitCanBeRepeatedBesideAWriter(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	writer := f.db.Begin()
	f.insertIn(writer, 1, "order-1")
	for _, args := range [][]string{{"init"}, {"init", "--track"}} {
		if out := f.mustRun(args...); !strings.Contains(out, "already tracked") {
			t.Errorf("%v printed %q", args, out)
		}
	}
	psqlScript(t, f.db, f.mustRun("init", "--print"))
	bed.Must(t, writer.Commit(t.Context()))
	f.assertHolds("NOT EXISTS (SELECT FROM pg_publication)")
	f.start()
	f.assertDeliveredOnce()
}

func TestInitLeavesAPlainTablePlain(t *testing.T) {
	t.Parallel()
	f := setup(t)
	role := f.db.NewRole("REPLICATION")
	if out := f.mustRun("init", "--role", role); !strings.Contains(out, "init --track") {
		t.Errorf("init printed %q", out)
	}
	f.config["postgres.url"] = f.db.URLAs(role)
	f.assertExits(2, "init --print", "init", "--track")
	relay := f.startStreaming()
	f.insert(2, "order-1")
	f.db.Exec("DELETE FROM outbox")
	f.assertDeliveredOnce()
	relay.Stop()

	f.assertExits(2, "init --track", "replay", "--all")
	f.config["outbox.retention"] = "7d"
	f.assertExits(2, "init --track", "run")
	f.assertExits(2, "init --track", "init")
}

func TestPrintedGrantsAreEnough(t *testing.T) {
	t.Parallel()
	for mode, attribute := range map[string]string{"wal": "REPLICATION", "poll": ""} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			server := sharedPostgres
			if mode == "poll" {
				server = pollingPostgres
			}
			f := setupOn(t, server(), sharedKafka())
			f.db.Exec("DROP TABLE outbox; REVOKE ALL ON SCHEMA public FROM PUBLIC")
			role, app := f.db.NewRole(attribute), f.db.NewRole("")
			f.config = f.config.With(bed.Config{"postgres.url": f.db.URLAs(role), "source.mode": mode, "outbox.retention": "1s"})
			psqlScript(t, f.db, f.mustRun("init", "--print"))
			f.db.Exec("GRANT USAGE ON SCHEMA public TO " + app + "; GRANT INSERT ON outbox TO " + app)

			relay := f.start()
			relay.WaitMetric("mode", bed.Is(1), `mode="`+mode+`"`, `reason=""`)
			f.db.Exec("SET LOCAL ROLE " + app + "; INSERT INTO public.outbox (aggregatetype, aggregateid, payload) VALUES ('" + f.name + "', 'order-1', '{}')")
			f.kafka.Await(f.topic, 1)
			relay.WaitMetric("retention_deleted_rows_total", bed.Is(1))
			f.mustRun("replay", "--all")
		})
	}
}

func TestInitMakesTheColumnsThatTheConfigNames(t *testing.T) {
	t.Parallel()
	f := setup(t)
	const table = `"Sales $sql$"."Out'box %s"`
	f.config = f.config.With(bed.Config{
		"outbox.table": table, "outbox.topic": "outbox.event.{Stream}", "outbox.retention": "1s",
		"outbox.columns": map[string]string{
			"id": "EventId", "key": "Order", "payload": "Body", "headers": "Extra", "partition": "Part", "timestamp": "At",
			"seq": "Seq'No", "txid": `Tx"%I`, "created_at": "At",
		},
	})
	f.mustRun("init")
	f.db.Exec(`INSERT INTO `+table+` ("Stream", "Order", "Body", "Extra", "Part") VALUES ($1, 'order-1', '{}', '{"tenant": "north"}', 2)`, f.name)
	f.assertSQLRefused("DELETE FROM "+table, "unsent")
	f.assertSQLRefused("TRUNCATE "+table, "unsent")
	f.assertSQLRefused("UPDATE "+table+` SET "Part" = 1`, "published column")
	relay := f.start()
	if record := f.kafka.Await(f.topic, 1)[0]; record.Partition != 2 || bed.Header(record, "tenant") != "north" || string(record.Key) != "order-1" {
		t.Errorf("got %+v", record)
	}
	relay.WaitMetric("retention_deleted_rows_total", bed.Is(1))
	relay.Stop()
	f.mustRun("teardown")
}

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

func TestUpgradeUnderARunningSlot(t *testing.T) {
	t.Parallel()
	f := setup(t)
	link := f.kafkaLink()
	relay := f.startStreaming()
	link.Cut()
	f.insert(50, "order-1")
	// Only the slot holds these.
	f.db.Exec("DELETE FROM outbox WHERE id = ANY ($1::uuid[])", f.insert(5, "order-1"))
	file := bed.Value[uint32](f.db, "SELECT pg_relation_filenode('outbox')")
	stop := f.writeSteadily("order-1", "order-2")

	f.mustRun("init", "--track", "--despite-deletes")
	f.assertHolds("pg_relation_filenode('outbox') = $1", file)
	f.assertHolds("count(*) >= 50 FROM outbox WHERE txid = 0 AND seq = 0")
	f.assertSQLRefused("DELETE FROM outbox WHERE txid = 0", "unsent")
	link.Heal()
	stop()
	f.assertDelivered()

	f.awaitSnapshot()
	relay.Stop()
	f.insert(5, "order-1")
	f.db.Exec("SELECT pg_drop_replication_slot($1)", f.name)
	f.startStreaming()
	f.assertDelivered()
}

func TestUpgradeYieldsToWritersAndResumes(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.config["source.backfill"] = "all"
	slow := f.db.Begin()
	f.insertIn(slow, 100, "order-1", "order-2")
	upgrade := f.binary.Launch(t, f.config, "init", "--track")
	upgrade.WaitLog("the table is busy")
	f.insert(1, "order-3")

	// The index build waits for an old snapshot, which is where the upgrade is then cut short.
	reader := f.db.Begin()
	_, err := reader.Exec(t.Context(), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	bed.Must(t, err)
	bed.Must(t, slow.Commit(t.Context()))
	f.db.Await(`SELECT pg_terminate_backend(pid) FROM pg_stat_progress_create_index
		WHERE datname = current_database() AND phase = 'waiting for old snapshots'`)
	if code := upgrade.Wait(); code != 1 {
		t.Fatalf("the interrupted upgrade exited with %d", code)
	}
	bed.Must(t, reader.Rollback(context.Background()))
	f.assertExits(2, "is plain", "run")

	f.insert(100, "order-1", "order-2")
	f.mustRun("init", "--track")
	f.assertHolds("count(*) = 2 AND bool_and(indisvalid) FROM pg_index WHERE indrelid = 'outbox'::regclass")
	f.start()
	f.assertDeliveredOnce()
}

func TestUpgradeRefusesWhatWouldBreak(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.db.Exec("ALTER TABLE outbox ADD seq serial, ADD txid text, ADD created_at bigint")
	for _, key := range []string{"seq", "txid", "created_at"} {
		f.assertExits(2, "outbox.columns."+key, "init", "--track")
		f.config["outbox.columns."+key] = "relay_" + key
	}
	f.forget(f.insert(1, "order-1")...)
	f.db.Exec("DELETE FROM outbox")
	f.db.Pool.Reset() // A session reports its statistics as it ends.
	f.db.Await("SELECT pg_stat_get_tuples_deleted('outbox'::regclass) > 0")
	f.assertExits(2, "--despite-deletes", "init", "--track")
	f.assertHolds("to_regnamespace('outbox_relay') IS NULL")

	f.mustRun("init", "--track", "--despite-deletes")
	f.start()
	f.insert(2, "order-1")
	f.assertDeliveredOnce()
}

func TestUpgradeOfAPartitionedTable(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.db.Exec(`ALTER TABLE outbox RENAME TO shape;
		CREATE TABLE outbox (LIKE shape INCLUDING DEFAULTS, created_at timestamp DEFAULT now()) PARTITION BY LIST (aggregateid);
		CREATE TABLE one PARTITION OF outbox FOR VALUES IN ('order-1');
		CREATE TABLE more PARTITION OF outbox FOR VALUES IN ('order-2', 'order-3') PARTITION BY LIST (aggregateid);
		CREATE TABLE two PARTITION OF more FOR VALUES IN ('order-2')`)
	f.insert(10, "order-1", "order-2")
	script := f.mustRun("init", "--track", "--print")
	psqlScript(t, f.db, script)
	psqlScript(t, f.db, script)
	f.db.Exec("CREATE TABLE three PARTITION OF more FOR VALUES IN ('order-3')")
	f.config["outbox.retention"] = "1s"
	f.mustRun("init")
	f.insert(10, "order-1", "order-2", "order-3")
	for _, table := range []string{"outbox", "one", "more", "two", "three"} {
		f.assertSQLRefused("DELETE FROM "+table, "unsent")
		f.assertSQLRefused("TRUNCATE "+table, "unsent")
	}
	f.assertExits(2, "source.backfill", "run")

	f.config["source.backfill"] = "all"
	relay := f.start()
	f.insert(10, "order-1", "order-2", "order-3")
	f.assertDeliveredOnce()
	f.awaitRowsLeft(0)
	relay.Stop()
	f.mustRun("teardown")
	f.assertHolds("NOT EXISTS (SELECT FROM pg_trigger)")
}

func TestAnOwnerNeedsNoSuperuser(t *testing.T) {
	t.Parallel()
	f := setup(t)
	owner := f.db.NewRole("REPLICATION")
	f.db.Exec("ALTER DATABASE " + f.db.Name + " OWNER TO " + owner + "; ALTER TABLE outbox OWNER TO " + owner)
	f.config = f.config.With(bed.Config{"postgres.url": f.db.URLAs(owner), "outbox.retention": "100ms"})
	f.mustRun("init", "--track")
	relay := f.startStreaming()
	f.insert(2, "order-1")
	f.awaitRowsLeft(0)
	f.assertDeliveredOnce()
	relay.Stop()
	f.mustRun("teardown")
	f.assertTornDown(0)
}
