package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// assertStoppedAtGap also checks that an event which comes after the hole does not overtake it.
func (f *fixture) assertStoppedAtGap(relay *bed.Relay, what string) {
	f.t.Helper()
	relay.WaitLog("level=ERROR", what, "recover")
	relay.WaitMode("stopped", `reason="gap"`)
	before := f.kafka.Count(f.topic)
	f.insert(1, "order-1")
	age, _ := relay.Metric("oldest_unsent_age_seconds")
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(age+1))
	ready, _ := relay.Get("/readyz")
	healthy, _ := relay.Get("/healthz")
	if after := f.kafka.Count(f.topic); after != before || ready != 503 || healthy != 200 {
		f.t.Errorf("at a gap: %d more records, /readyz %d, /healthz %d", after-before, ready, healthy)
	}
}

func TestGapsAreLoudAndBackfillMendsThem(t *testing.T) {
	t.Parallel()
	const (
		dropSlot        = "SELECT pg_drop_replication_slot('@name')"
		dropPublication = "DROP PUBLICATION @name"
	)
	for name, c := range map[string]struct{ before, after, message string }{
		"slot dropped":     {"", dropSlot, "is gone"},
		"slot recreated":   {dropSlot, "SELECT pg_create_logical_replication_slot('@name', 'pgoutput')", "ahead of the checkpoint"},
		"slot advanced":    {"", "SELECT pg_replication_slot_advance('@name', pg_current_wal_flush_lsn())", "ahead of the checkpoint"},
		"table left":       {"ALTER PUBLICATION @name DROP TABLE outbox", "", "publication"},
		"table came back":  {"ALTER PUBLICATION @name DROP TABLE outbox", "ALTER PUBLICATION @name ADD TABLE outbox", "publication"},
		"inserts were off": {"ALTER PUBLICATION @name SET (publish = 'truncate')", "ALTER PUBLICATION @name SET (publish = 'insert')", "publication"},
		"no publication":   {dropPublication, "", "publication"},
		"new publication":  {dropPublication, "CREATE PUBLICATION @name FOR TABLE outbox", "publication"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.db.Exec("ALTER TABLE outbox ADD seq serial")
			relay := f.start()
			f.insert(3, "order-1", "order-2")
			f.assertDeliveredOnce()
			relay.Stop()
			f.awaitSlotFree()
			f.db.Exec(strings.ReplaceAll(c.before, "@name", f.name))
			f.insert(3, "order-1", "order-2")
			f.db.Exec(strings.ReplaceAll(c.after, "@name", f.name))

			relay = f.launch()
			f.assertStoppedAtGap(relay, c.message)
			f.mustRun("recover", "--backfill")
			f.assertDelivered()
			relay.WaitMode("wal")
			f.insert(1, "order-1", "order-2")
			f.assertDelivered()
		})
	}
}

func TestAHoleInALiveStreamIsNotOvertaken(t *testing.T) {
	t.Parallel()
	f := setup(t)
	relay := f.start()
	f.insert(1, "order-1")
	f.assertDeliveredOnce()
	f.db.Exec(fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE outbox", f.name))
	lost := f.insert(2, "order-1")
	f.db.Exec(fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE outbox", f.name))
	f.insert(2, "order-1")
	f.assertStoppedAtGap(relay, "publication")
	if got := f.kafka.Count(f.topic); got != 1 {
		t.Fatalf("%d events overtook the hole", got-1)
	}
	f.run("recover").AssertFails(2)
	// The slot is kept, so only the hole is lost.
	f.mustRun("recover", "--accept-loss")
	f.forget(lost...)
	f.assertDelivered()
	relay.Stop()
	f.run("recover", "--backfill").AssertFails(1, "not at a gap")
}

func TestARecreatedTableIsAGap(t *testing.T) {
	t.Parallel()
	f := setup(t)
	relay := f.start()
	f.db.Exec("DROP TABLE outbox;" + bed.PlainOutbox + "; ALTER TABLE outbox ADD seq serial")
	f.insert(2, "order-1")
	f.assertStoppedAtGap(relay, "gap")
	f.mustRun("recover", "--backfill")
	f.assertDelivered()
}

func TestAnInvalidatedSlotIsAGap(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, bed.Settings{"max_slot_wal_keep_size": "1MB"}), sharedKafka())
	f.start().Stop()
	f.awaitSlotFree()
	f.forget(f.insert(2, "order-2")...)
	f.burnWAL(3)
	f.db.Exec("CHECKPOINT")
	relay := f.launch()
	relay.WaitLog("level=ERROR", "invalidated", "recover")
	f.mustRun("recover", "--accept-loss")
	f.insert(2, "order-1")
	f.assertDeliveredOnce()
}
