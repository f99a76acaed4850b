package e2e

import (
	"slices"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// insertFleeting commits events that exist only in the slot.
func (f *fixture) insertFleeting(count int, keys ...string) []string {
	f.t.Helper()
	ids := f.insert(count, keys...)
	f.db.Exec("DELETE FROM outbox")
	return ids
}

func TestRowsOfAnOlderShapeArrive(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before, between, after string
		tenants                []string
	}{
		"added":            {"", "ALTER TABLE outbox ADD tenant text DEFAULT 'north'", "", []string{"", "north", "north"}},
		"renamed":          {"ADD gone int, ADD site text DEFAULT 'north'", "ALTER TABLE outbox DROP gone", "ALTER TABLE outbox RENAME site TO tenant", []string{"north", "north", "north"}},
		"renamed twice":    {"ADD site text DEFAULT 'north'", "ALTER TABLE outbox RENAME site TO place", "ALTER TABLE outbox RENAME place TO tenant", []string{"north", "north", "north"}},
		"dropped and back": {"ADD tenant text DEFAULT 'north'", "ALTER TABLE outbox DROP tenant", "ALTER TABLE outbox ADD tenant text", []string{"north", "", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			if c.before != "" {
				f.db.Exec("ALTER TABLE outbox " + c.before)
			}
			f.start().Stop()
			f.insertFleeting(1, "order-1")
			f.db.Exec(c.between)
			f.insertFleeting(2, "order-1")
			f.db.Exec(c.after)
			f.db.Exec("ALTER TABLE outbox RENAME payload TO body")
			f.config["outbox.headers"], f.config["outbox.columns.payload"] = []map[string]string{{"column": "tenant"}}, "body"
			relay := f.launch()
			f.assertDeliveredOnce()
			assertNoGap(t, relay)
			var tenants []string
			for _, record := range f.kafka.Read(f.topic) {
				tenants = append(tenants, bed.Header(record, "tenant"))
			}
			if !slices.Equal(tenants, c.tenants) {
				t.Errorf("the headers are %q, want %q", tenants, c.tenants)
			}
		})
	}
}

func TestAnOlderRowThatLacksAMappedColumnIsParked(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.start().Stop()
	f.insertFleeting(1, "order-1")
	f.db.Exec("ALTER TABLE outbox ADD sent timestamptz DEFAULT now()")
	f.insertFleeting(1, "order-1", "order-2")
	f.config["outbox.columns.timestamp"] = "sent"
	relay := f.start()
	f.awaitParked(2)
	f.kafka.Await(f.topic, 1)
	f.run("parked", "list").AssertPrints(0, "older shape")
	relay.Stop()
	f.config["outbox.columns.timestamp"] = nil
	f.start()
	f.assertDeliveredOnce()
}

func TestAnOlderRowThatHidesItsTopicKeepsTheSlot(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.start().Stop()
	f.insertFleeting(2, "order-1")
	f.db.Exec("ALTER TABLE outbox ADD destination text DEFAULT '" + f.topic + "'")
	f.insertFleeting(2, "order-1")
	f.config["outbox.topic"] = "{destination}"
	relay := f.launch()
	relay.WaitLog("level=ERROR", "older shape", "outbox.topic", "aggregatetype")
	assertMentions(t, f.awaitState("stopped").Gap, "outbox.topic")
	f.run("recover", "--backfill").AssertFails(2, "nothing is lost", "outbox.topic")
	f.run("recover", "--accept-loss").AssertFails(2, "nothing is lost")
	relay.Stop()

	f.config["outbox.topic"] = nil
	relay = f.start()
	f.assertDeliveredOnce()
	f.awaitState("ok")
	relay.Stop()
	f.config["outbox.topic"] = "{destination}"
	f.start()
	f.insertFleeting(1, "order-1")
	f.assertDeliveredOnce()
}

func TestRecoverKeepsWhatASlotCanStillGive(t *testing.T) {
	t.Parallel()
	t.Run("publication made anew", func(t *testing.T) {
		t.Parallel()
		f := setup(t)
		f.start().Stop()
		f.insertFleeting(2, "order-1")
		f.db.Exec("DROP PUBLICATION " + f.name)
		f.db.Exec("CREATE PUBLICATION " + f.name + " FOR TABLE outbox")
		f.insertFleeting(2, "order-1")
		f.mustRun("recover", "--backfill")
		f.start()
		f.assertDeliveredOnce()
	})
	t.Run("hole in the publication", func(t *testing.T) {
		t.Parallel()
		f := setup(t)
		f.start().Stop()
		f.insertFleeting(2, "order-1")
		f.db.Exec("DROP PUBLICATION " + f.name)
		f.insert(1, "order-2")
		f.run("recover", "--backfill").AssertPrints(0, "run recover once more")
		f.launch().WaitLog("stopped at a gap", "cannot decode")
		f.mustRun("recover", "--backfill")
		f.insert(1, "order-1")
		f.assertDelivered()
	})
	t.Run("partition dropped", func(t *testing.T) {
		t.Parallel()
		f := setup(t)
		f.partition()
		f.startStreaming().Stop()
		f.insert(2, "order-1", "order-2")
		f.db.Exec("DROP TABLE early; ALTER PUBLICATION " + f.name + " SET (publish = 'insert')")
		f.mustRun("recover", "--backfill")
		f.start()
		f.assertDelivered()
	})
}
