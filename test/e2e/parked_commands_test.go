package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

type parkedList struct {
	Parked int
	Events []struct {
		Position        int
		ID, Key, Reason string
	}
}

func (f *fixture) parkedList(args ...string) (list parkedList) {
	f.t.Helper()
	bed.Must(f.t, json.Unmarshal([]byte(f.mustRun(append([]string{"parked", "list", "--json"}, args...)...)), &list))
	return list
}

func TestParkedCommands(t *testing.T) {
	t.Parallel()
	f := setupParking(t)
	f.config["parking.retry_interval"] = "30s"
	f.run("parked", "list").AssertFails(1, "never run")
	relay := f.start()
	const hostile = "order-\x1b[2J"
	first, second := f.insertBulky(hostile), f.insertBulky("order-2")
	behind := f.insert(2, hostile, "order-2")
	f.awaitParked(6)
	f.awaitAcknowledged()

	if output := f.run("parked", "list").AssertPrints(0, first, behind[3], `order-\x1b[2J`, "Parked: 6 (4 behind_parked, 2 too_large)"); strings.Contains(output.Stdout+output.Stderr, "\x1b") {
		t.Error("list passes control characters to the terminal")
	}
	if list := f.parkedList("--reason", "too_large", "--topic", f.topic, "--limit", "1"); list.Parked != 6 || len(list.Events) != 1 ||
		list.Events[0].ID != first || list.Events[0].Key != hostile {
		t.Errorf("got the list %+v", list)
	}
	for _, form := range []string{"--json=false", "--json"} {
		shown := f.run("parked", "show", strings.ToUpper(first), form).AssertPrints(0, "too_large")
		if output := shown.Stdout + shown.Stderr; strings.Contains(output, "xxx") || strings.Contains(output, `: 1}`) {
			t.Errorf("show gives the content unasked:\n%.500s", output)
		}
	}
	f.run("parked", "show", first, "--payload").AssertPrints(0, `{"n": 1}`)

	f.run("parked", "discard").AssertFails(2, "by their ids")
	f.run("parked", "discard", first, "no-such-id").AssertFails(1, `"no-such-id"`)
	f.awaitParked(6)
	f.forget(first)
	f.run("parked", "discard", first, "--note", "sent as a link").AssertPrints(0, "Discarded: 1")
	f.db.Await("SELECT array_agg(convert_from(event_id, 'UTF8') || reason || note || discarded_by) = $1 FROM outbox_relay.discarded",
		[]string{first + "too_large" + "sent as a link" + "postgres"})
	relay.WaitMetric("parked_events", bed.Is(3))
	f.run("parked", "retry", "--json").AssertPrints(1, `"published": 0`, `"parked": 3`)

	relay.Stop()
	f.run("parked", "retry").AssertFails(1, "no relay leads")
	f.forget(behind[1])
	f.run("parked", "discard", "--position", fmt.Sprint(f.parkedList().Events[1].Position)).AssertPrints(0, behind[1])
	f.run("parked", "show", second).AssertPrints(0, "too_large")

	f.start()
	f.run("parked", "retry").AssertPrints(1, "Parked: 2 ")
	f.kafka.SetTopic(f.topic, "max.message.bytes", "100000")
	bed.Eventually(t, "a retry to succeed", func() bool { return f.run("parked", "retry").Code == 0 })
	f.assertDeliveredOnce()
	f.run("parked", "list").AssertPrints(0, "No event is parked")
}

func TestDiscardRefusesASharedID(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec("ALTER TABLE outbox DROP CONSTRAINT outbox_pkey, ALTER id DROP NOT NULL, ALTER id DROP DEFAULT, ALTER id TYPE text")
	f.start()
	f.db.Exec("INSERT INTO outbox VALUES ('7', 'no topic', 'order-1', 'A'), ('7', 'no topic', 'order-2', 'A'), (NULL, $1, 'order-3', 'A')", f.name)
	f.awaitParked(3)
	f.run("parked", "discard", "7").AssertFails(1, "--position")
	f.run("parked", "discard", "--position", "2,3").AssertPrints(0, "Discarded: 2")
	f.run("parked", "discard", "7").AssertPrints(0, "order-1")
}
