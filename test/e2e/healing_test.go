package e2e

import (
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestAGapHealsItself(t *testing.T) {
	t.Parallel()
	f := setupTracked(t, bed.StartPostgres(t, bed.Settings{"max_slot_wal_keep_size": "16MB"}))
	relay := f.startStreaming()
	for _, fault := range []struct {
		sign  string
		cause func()
	}{
		{"is gone", f.dropSlot},
		{"ahead of the checkpoint", func() { f.db.Exec("SELECT pg_replication_slot_advance($1, pg_current_wal_lsn())", f.name) }},
		{"ahead of the checkpoint", func() {
			f.dropSlot()
			f.db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", f.name)
		}},
		{"invalidated", func() {
			f.burnWAL(3)
			f.db.Exec("CHECKPOINT")
		}},
		{"publication", func() { f.db.Exec("DROP PUBLICATION " + f.name) }},
	} {
		relay.Stop()
		f.awaitSlotFree()
		f.insert(3, "order-1", "order-2")
		fault.cause()
		f.insert(3, "order-1", "order-2")
		relay = f.startStreaming()
		relay.WaitLog(fault.sign, "the table fills the gap")
		f.insert(3, "order-1", "order-2")
		f.assertDelivered()
	}
}

func TestLeavingThePublicationHealsUnderLoad(t *testing.T) {
	t.Parallel()
	f := setupTracked(t, sharedPostgres())
	relay := f.startStreaming()
	stop := f.keepWriting("order-1", "order-2")
	blind := f.db.Begin()
	for _, change := range []string{"DROP", "ADD"} {
		_, err := blind.Exec(t.Context(), "ALTER PUBLICATION "+f.name+" "+change+" TABLE outbox")
		bed.Must(t, err)
		f.insertIn(blind, 5, "order-3")
	}
	bed.Must(t, blind.Commit(t.Context()))
	relay.WaitLog("the table fills the gap")
	relay.WaitMode("wal")
	f.insert(5, "order-3")
	stop()
	f.assertDelivered()
}

func TestAGapOnAPartitionedTableWaitsForRecover(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.partition()
	relay := f.startStreaming()
	f.insert(3, "order-1")
	f.awaitSnapshot()
	relay.Stop()
	f.insert(3, "order-1")
	f.dropSlot()
	relay = f.launch()
	relay.WaitLog("stopped at a gap")
	f.mustRun("recover", "--backfill")
	relay.WaitMode("wal")
	f.insert(3, "order-1")
	f.assertDeliveredOnce()
}

func TestTheWALBudgetOutlastsAKafkaOutage(t *testing.T) {
	t.Parallel()
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			t.Parallel()
			f := setupTracked(t, bed.StartPostgres(t, nil))
			f.config = f.config.With(bed.Config{"source.wal_budget": "20MiB", "kafka.delivery": delivery})
			link := f.kafkaLink()
			overrun := func() {
				f.insert(50, "order-1", "order-2")
				f.burnWAL(3)
				over := time.Now()
				f.db.Await("SELECT NOT EXISTS (SELECT FROM pg_replication_slots)")
				t.Logf("the slot was let go after %s", time.Since(over).Round(time.Millisecond))
				f.insert(50, "order-1", "order-2")
				link.Heal()
				f.assertDelivered()
			}
			relay := f.startStreaming()
			link.Freeze()
			overrun()
			relay.WaitLog("reason=wal_budget")
			relay.WaitMode("wal")

			// A relay that starts during the outage lets go as well.
			relay.Stop()
			link.Cut()
			relay = f.launch()
			overrun()
			relay.WaitMode("wal")
			f.insert(1, "order-1")
			f.assertDelivered()
		})
	}
}

func TestPollingGoesOnWhileASlotWaitsForAWriter(t *testing.T) {
	t.Parallel()
	f := setupTracked(t, bed.StartPostgres(t, nil))
	slow := f.db.Begin()
	f.insertIn(slow, 2, "order-1")
	relay := f.start()
	relay.WaitLog("waits for open transactions", "process")
	f.insert(2, "order-2")
	f.kafka.Await(f.topic, 2)

	// Its half-made slot outlives a kill.
	relay.Kill()
	relay = f.start()
	f.insert(2, "order-2")
	f.kafka.Await(f.topic, 4)
	bed.Must(t, slow.Commit(t.Context()))
	relay.WaitMode("wal")
	f.insert(2, "order-1", "order-2")
	f.assertDelivered()
}

func TestATrackedBackfillSurvivesKillsUnderWrites(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.forget(f.insert(5, "order-old")...)
	f.insert(300, "order-1", "order-2")
	f.mustRun("init", "--track")
	f.run("run").AssertFails(2, "may not be in order")
	f.config["source.backfill_where"] = "aggregateid <> 'order-old'"
	link := f.kafkaLink()
	link.Cut()
	stop := f.keepWriting("order-1", "order-2")
	for _, mode := range []string{"backfill", "poll", "wal"} {
		relay := f.launch()
		relay.WaitLog("relaying", "mode="+mode)
		relay.Kill()
		link.Heal()
	}
	f.start()
	stop()
	f.assertDelivered()
}
