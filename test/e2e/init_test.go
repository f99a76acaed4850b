package e2e

import (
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
		f.run(args...).AssertPrints(0, "already tracked")
	}
	f.db.Script(f.mustRun("init", "--print"))
	bed.Must(t, writer.Commit(t.Context()))
	f.assertHolds("NOT EXISTS (SELECT FROM pg_publication)")
	f.start()
	f.assertDeliveredOnce()
}

func TestInitLeavesAPlainTablePlain(t *testing.T) {
	t.Parallel()
	f := setup(t)
	role := f.db.NewRole("REPLICATION")
	f.run("init", "--role", role).AssertPrints(0, "init --track")
	f.config["postgres.url"] = f.db.URLAs(role)
	f.run("init", "--track").AssertFails(2, "init --print")
	relay := f.startStreaming()
	f.insert(2, "order-1")
	f.db.Exec("DELETE FROM outbox")
	f.assertDeliveredOnce()
	relay.Stop()

	f.run("replay", "--all").AssertFails(2, "init --track")
	f.config["outbox.retention"] = "7d"
	f.run("run").AssertFails(2, "init --track")
	f.run("init").AssertFails(2, "init --track")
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
			f.db.Script(f.mustRun("init", "--print"))
			f.db.Exec("GRANT USAGE ON SCHEMA public TO " + app + "; GRANT INSERT ON outbox TO " + app)

			relay := f.start()
			relay.WaitMode(mode, `reason=""`)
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
