package e2e

import (
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestANameThatServesAnotherTableIsRefused(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec("CREATE TABLE invoices (LIKE outbox INCLUDING ALL)")
	first := f.start()
	copied := f.config.With(bed.Config{"outbox.table": "invoices"})
	for _, command := range [][]string{{"run"}, {"status"}, {"recover", "--backfill"}} {
		f.binary.Run(t, copied, command...).AssertFails(2, "public.outbox", "public.invoices", "a name of its own")
	}
	first.Stop()
	f.binary.Run(t, copied, "run").AssertFails(2, "a name of its own")
	f.insert(2, "order-1")
	f.start()
	f.binary.Start(t, copied.With(bed.Config{"name": f.name + "_invoices"}), "run")
	f.db.Exec("INSERT INTO invoices (aggregatetype, aggregateid, type) VALUES ($1, 'invoice-1', 'created')", f.name+".invoices")
	f.kafka.Await(f.topic+".invoices", 1)
	f.assertDeliveredOnce()
}

func TestARelayMovesToAnotherTableThroughRecover(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec("ALTER TABLE outbox ADD seq serial; CREATE TABLE former (LIKE outbox INCLUDING ALL)")
	f.binary.Start(t, f.config.With(bed.Config{"outbox.table": "former"}), "run").Stop()
	f.insert(2, "order-1")
	f.mustRun("recover", "--backfill")
	f.start()
	f.insert(2, "order-1")
	f.assertDeliveredOnce()
}

func TestARollingDeployFollowsARenamedTable(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec("ALTER TABLE outbox RENAME TO events")
	old := f.binary.Start(t, f.config.With(bed.Config{"outbox.table": "events"}), "run")
	f.db.Exec("ALTER TABLE events RENAME TO outbox")
	f.insert(2, "order-1")
	relay := f.start()
	old.Stop()
	f.insert(2, "order-1")
	f.assertDelivered()
	assertNoGap(t, relay)
}

func TestAnotherPartysSlotIsLeftAlone(t *testing.T) {
	t.Parallel()
	f := setupTracked(t, sharedPostgres())
	f.config["source.mode"] = "poll"
	f.start().Stop()
	made := bed.Value[string](f.db, "SELECT lsn::text FROM pg_create_logical_replication_slot($1, 'pgoutput')", f.name)
	for _, c := range []struct{ mode, log string }{{"poll", "leaving a slot alone"}, {"auto", "neither made nor adopted"}} {
		f.config["source.mode"] = c.mode
		relay := f.start()
		f.insert(1, "order-1")
		f.assertDeliveredOnce()
		f.assertHolds("EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND confirmed_flush_lsn = $2::pg_lsn)", f.name, made)
		relay.WaitLog(c.log)
		relay.Stop()
	}
	f.assertDiagnosis(0, "warn slot: neither made nor adopted")
	f.config["postgres.slot"] = f.name + "_own"
	f.startStreaming()
	f.insert(1, "order-1")
	f.assertDelivered()
}

func TestParkedEventsMoveWithTheSlot(t *testing.T) {
	t.Parallel()
	for name, between := range map[string]func(*fixture){
		"renamed": func(*fixture) {},
		"second cut-over": func(f *fixture) {
			f.forget(f.insert(1, "sent-by-debezium")...)
			f.db.Exec("SELECT pg_replication_slot_advance($1, pg_current_wal_flush_lsn())", f.name)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupParking(t)
			old := f.start()
			discarded := f.insertBulky("order-2")
			f.insertBulky("order-1")
			f.insert(1, "order-1")
			f.awaitParked(3)
			f.mustRun("parked", "discard", discarded, "--note", "not wanted")
			f.forget(discarded)
			old.Stop()
			f.awaitSlotFree()
			between(f)

			f.config = f.config.With(bed.Config{"name": f.name + "_new", "postgres.slot": f.name, "postgres.publication": f.name})
			relay := f.start()
			f.insert(1, "order-1", "order-3")
			f.kafka.Await(f.topic, 1)
			relay.WaitMetric("parked_events", bed.Is(3))
			f.assertHolds("EXISTS (SELECT FROM outbox_relay.discarded WHERE relay = $1)", f.config["name"])
			f.assertHolds("count(*) = 1 FROM outbox_relay.checkpoint")
			f.kafka.SetTopic(f.topic, "max.message.bytes", "100000")
			f.assertDeliveredOnce()
			assertNoGap(t, relay)
		})
	}
}

func TestANewNameWaitsForTheRelayThatHasTheSlot(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec("CREATE TABLE invoices (LIKE outbox INCLUDING ALL)")
	old := f.start()
	f.config = f.config.With(bed.Config{"name": f.name + "_new", "postgres.slot": f.name, "postgres.publication": f.name})
	f.binary.Run(t, f.config.With(bed.Config{"outbox.table": "invoices"}), "run").AssertFails(2, "belongs to relay "+f.name)
	f.launch().WaitLog("takes over slot")
	f.insert(2, "order-1")
	old.Stop()
	f.insert(2, "order-1")
	f.assertDeliveredOnce()
}

func TestAPollingRelayKeepsItsNameWhileEventsAreParked(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.refuseBulky()
	f.config["source.backfill"] = "none"
	old := f.start()
	f.insertBulky("order-1")
	f.awaitParked(1)
	old.Stop()
	renamed := f.config.With(bed.Config{"name": f.name + "_new", "postgres.slot": f.name})
	f.binary.Run(t, renamed, "run").AssertFails(2, "keep the name "+f.name)
	f.kafka.SetTopic(f.topic, "max.message.bytes", "100000")
	f.insert(1, "order-1")
	old = f.start()
	f.assertDeliveredOnce()
	f.awaitParked(0)
	old.Stop()
	f.config = renamed
	f.start()
	f.insert(1, "order-1")
	f.assertDeliveredOnce()
}

func TestDoctorFindsParkedEventsUnderAFormerName(t *testing.T) {
	t.Parallel()
	f := setupParking(t)
	relay := f.start()
	f.insertBulky("order-1")
	f.awaitParked(1)
	f.awaitAcknowledged()
	relay.Stop()
	// This is what a change of name left behind before parked events moved with the slot.
	f.db.Exec(`INSERT INTO outbox_relay.checkpoint SELECT former.* FROM outbox_relay.checkpoint c, jsonb_populate_record(c, '{"name": "former"}') former;
		UPDATE outbox_relay.parked SET relay = 'former'`)
	f.kafka.SetTopic(f.topic, "max.message.bytes", "100000")
	_, fix, _ := strings.Cut(f.assertDiagnosis(0, "warn other_relays: nothing sends its parked events")["other_relays"][0], "run: ")
	f.db.Exec(fix)
	f.start()
	f.assertDeliveredOnce()
}
