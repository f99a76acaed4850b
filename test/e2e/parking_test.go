package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// useTopicWith moves the fixture to a topic made with the settings. A busy broker is slow to apply a change of them.
func (f *fixture) useTopicWith(settings bed.Settings) {
	f.t.Helper()
	f.topic += ".strict"
	f.config["outbox.topic"] = f.topic
	f.kafka.CreateTopic(f.topic, 3, settings)
}

// parkingSetup gives a topic that takes at most 10 kB, and a relay that retries often.
func parkingSetup(t *testing.T) *fixture {
	t.Helper()
	f := setup(t)
	f.useTopicWith(bed.Settings{"max.message.bytes": "10000"})
	f.db.Exec("ALTER TABLE outbox ALTER type TYPE text")
	f.config["outbox.headers"] = []map[string]string{{"name": "type", "column": "type"}}
	f.config["parking.retry_interval"], f.config["parking.topic_wait"] = "1s", "2s"
	return f
}

// insertBulky commits a key's next numbered event with a header of 20 kB, which parkingSetup's topic refuses.
func (f *fixture) insertBulky(key string) string {
	f.t.Helper()
	_, numbers := f.events.take(1, []string{key})
	id := bed.Value[string](f.db, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		VALUES ($1, $2, repeat('x', 20000), jsonb_build_object('n', $3::int)) RETURNING id::text`, f.name, key, numbers[0])
	f.events.mu.Lock()
	defer f.events.mu.Unlock()
	f.events.byID[id] = numbered{key, numbers[0]}
	return id
}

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

func (f *fixture) awaitParked(count int) {
	f.t.Helper()
	f.db.Await("SELECT count(*) = $1 FROM outbox_relay.parked", count)
}

// expectExit runs a command, and checks its exit code and that its output has each of the parts.
func (f *fixture) expectExit(code int, args []string, parts ...string) string {
	f.t.Helper()
	result := f.run(args...)
	output := result.Stdout + result.Stderr
	if result.Code != code || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(output, part) }) {
		f.t.Fatalf("%s: want exit code %d and %q, got %d and:\n%.2000s", args, code, parts, result.Code, output)
	}
	return output
}

func TestParkedEventHoldsBackOnlyItsKey(t *testing.T) {
	t.Parallel()
	f := parkingSetup(t)
	link := f.kafkaLink()
	relay := f.start()
	keys := orderKeys(12)
	f.insert(1, keys...)
	f.assertDeliveredOnce()

	// The events gather behind the cut, so that the large one is queued among others of its key and partition.
	link.Cut()
	f.insert(1, keys...)
	large := f.insertBulky("order-1")
	f.insert(3, keys...)
	relay.WaitLog("Kafka does not take events")
	link.Heal()
	relay.WaitLog("parked an event", large, "too_large", "max.message.bytes")
	relay.WaitMetric("parked_events", bed.Is(4))
	f.awaitAcknowledged()

	relay.Kill()
	relay = f.start()
	f.insert(1, keys...)
	relay.WaitMetric("parked_events", bed.Is(5))
	f.awaitAcknowledged()
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(2))
	if got, want := len(f.kafka.Read(f.topic)), 11*6+2; got != want {
		t.Fatalf("got %d records while the key is held, want %d", got, want)
	}

	f.kafka.SetTopic(f.topic, "max.message.bytes", "100000")
	f.assertDeliveredOnce()
	relay.WaitMetric("parked_events", bed.Is(0))
	relay.WaitMetric("oldest_unsent_age_seconds", bed.Is(0))
}

func TestLargePayloadIsRetriedOnceItFits(t *testing.T) {
	t.Parallel()
	for _, codec := range []string{"none", "zstd"} {
		t.Run(codec, func(t *testing.T) {
			t.Parallel()
			f := parkingSetup(t)
			f.config["kafka.compression"] = codec
			relay := f.start()
			// These 96 kB compress to about half.
			f.db.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
				SELECT $1, 'order-1', 'Scanned', to_jsonb(repeat(string_agg(md5(n::text), ''), 2)) FROM generate_series(1, 1500) n`, f.name)
			relay.WaitMetric("parked_events", bed.Is(1))
			f.expectExit(1, []string{"parked", "retry"}, "Published: 0", "1 too_large")
			f.kafka.SetTopic(f.topic, "max.message.bytes", map[string]string{"none": "100000", "zstd": "80000"}[codec])
			want := bed.Value[string](f.db, "SELECT payload::text FROM outbox")
			if records := f.kafka.Await(f.topic, 1); string(records[0].Value) != want {
				t.Error("parking changed the payload")
			}
		})
	}
}

func TestBatchTooLargeForTheTopicIsSplit(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.useTopicWith(bed.Settings{"max.message.bytes": "2000"})
	relay := f.start()
	f.insert(300, orderKeys(5)...)
	f.assertDeliveredOnce()
	if parked, _ := relay.Metric("parked_events"); parked != 0 || strings.Contains(relay.Log(), "parked") {
		t.Errorf("events that each fit were parked:\n%s", relay.Log())
	}
}

// A broker takes other bytes under a sequence number that it has written for a repeat, and drops them.
func TestBatchOfUnknownFateIsSplitWithoutLoss(t *testing.T) {
	t.Parallel()
	f := parkingSetup(t)
	link := f.kafkaLink()
	f.start()
	f.insert(1, "order-1")
	f.awaitAcknowledged()
	link.DropResponses()
	f.insert(60, "order-1")
	bed.Eventually(t, "a write whose answer is lost", func() bool { return f.kafka.Count(f.topic) > 1 })
	link.Cut()
	f.kafka.SetTopic(f.topic, "max.message.bytes", "300")
	f.insert(60, "order-1")
	link.Heal()
	t.Logf("%d repeats", f.assertDelivered())
}

func TestMissingTopicParksItsEventsUntilItIsMade(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["kafka.create_topics"], f.config["parking.retry_interval"], f.config["parking.topic_wait"] = false, "1s", "2s"
	flowing := f.topic
	f.config["outbox.topic"], f.topic = "outbox.event.{aggregatetype}.late", flowing+".late"
	f.kafka.CreateTopic(flowing+"_other.late", 1, nil)
	relay := f.start()
	first := f.insert(10, orderKeys(5)...)[0]
	f.db.Exec("INSERT INTO outbox (aggregatetype, aggregateid, type) VALUES ($1, 'order-1', 'Other')", f.name+"_other")
	f.kafka.Await(flowing+"_other.late", 1)
	relay.WaitLog("parked an event", first, "topic_missing", f.topic)
	f.insert(10, orderKeys(6)...)
	relay.WaitMetric("parked_events", bed.Is(110))
	f.awaitAcknowledged()

	f.kafka.CreateTopic(f.topic, 3, nil)
	f.insert(10, orderKeys(7)...)
	f.assertDeliveredOnce()
	relay.WaitMetric("parked_events", bed.Is(0))
}

func TestBusyKeyComesFreeAfterUnparking(t *testing.T) {
	t.Parallel()
	f := parkingSetup(t)
	relay := f.start()
	f.insertBulky("order-1")
	stop := f.keepWriting("order-1")
	relay.WaitMetric("parked_events", bed.AtLeast(50))
	f.kafka.SetTopic(f.topic, "max.message.bytes", "100000")

	// The key is free once a hundred more events have passed without one being parked.
	const everParked = "SELECT last_value FROM outbox_relay.parked_position_seq"
	bed.Eventually(t, "the key to come free", func() bool {
		parked := bed.Value[int](f.db, everParked)
		published, _ := relay.Metric("events_published_total")
		relay.WaitMetric("events_published_total", bed.AtLeast(published+100))
		return bed.Value[int](f.db, everParked) == parked && bed.Value[int](f.db, "SELECT count(*) FROM outbox_relay.parked") == 0
	})
	stop()
	f.assertDeliveredOnce()
}

func TestRelayPausesAtTheParkingLimit(t *testing.T) {
	t.Parallel()
	f := parkingSetup(t)
	f.config["parking.max_events"] = 5
	relay := f.start()
	f.insertBulky("order-1")
	f.insert(30, "order-1")
	end := f.walPosition()
	relay.WaitLog("level=ERROR", "paused", "parking.max_events")
	f.expectExit(1, []string{"parked", "retry"}, "Parked: 5 ")
	relay.Kill()
	relay = f.start()
	relay.WaitLog("paused")
	f.assertNotPassed(end)
	f.kafka.SetTopic(f.topic, "max.message.bytes", "100000")
	f.assertDelivered()
	relay.WaitMetric("parked_events", bed.Is(0))
}

// A corrected mapping gives the parked rows another topic, in which later events must not overtake them.
func TestUnusableRowsGoOutInOrderUnderACorrectedMapping(t *testing.T) {
	t.Parallel()
	f := parkingSetup(t)
	f.db.Exec("ALTER TABLE outbox ADD route text DEFAULT 'not a topic'")
	f.config["outbox.topic"] = "{route}"
	relay := f.start()
	ids := f.insert(3, "order-1", "order-2")
	relay.WaitLog("parked an event", ids[0], "unusable_row")
	f.awaitAcknowledged()
	f.expectExit(0, []string{"parked", "show", ids[0], "--payload"}, "Column route", "not a topic")
	relay.Stop()

	f.insert(3, "order-1", "order-2")
	f.config["outbox.topic"] = f.topic
	relay = f.start()
	f.assertDeliveredOnce()
	relay.WaitMetric("parked_events", bed.Is(0))
}

// Whatever a row holds, parking must be able to store it, or it would stop the relay after all.
func TestParkingKeepsAnyRecord(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec(`DROP TABLE outbox; CREATE TABLE outbox (id text, aggregatetype text, aggregateid text, payload bytea, extra json, created_at timestamptz)`)
	f.db.Exec(`INSERT INTO outbox VALUES ('odd', $1, NULL, '\x00ff', '{"a\u0000b": "c", "d": null}', 'infinity'), ('bare', $1, '', NULL, NULL, '-infinity')`, f.name+"_late")
	f.config = f.config.With(bed.Config{"kafka.create_topics": false, "source.backfill": "all", "outbox.columns.headers": "extra",
		"parking.topic_wait": "1s", "parking.retry_interval": "1s"})
	f.start().WaitMetric("parked_events", bed.Is(2))
	f.expectExit(0, []string{"parked", "show", "odd", "--payload"}, `\x00ff`, `Header a\x00b`)
	f.kafka.CreateTopic(f.topic+"_late", 1, nil)
	records := f.kafka.Await(f.topic+"_late", 2)
	slices.SortFunc(records, func(a, b *kgo.Record) int { return strings.Compare(bed.Header(a, "id"), bed.Header(b, "id")) })
	bare, odd := records[0], records[1]
	if bare.Key == nil || bare.Value != nil || odd.Key != nil || !bytes.Equal(odd.Value, []byte{0, 255}) || bed.Header(odd, "a\x00b") != "c" {
		t.Errorf("parking changed the records: %+v and %+v", bare, odd)
	}
}

func TestCompactedTopicRefusesOnlyTheEventWithoutAKey(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.useTopicWith(bed.Settings{"cleanup.policy": "compact"})
	f.db.Exec("ALTER TABLE outbox ALTER aggregateid DROP NOT NULL")
	relay := f.start()
	id := bed.Value[string](f.db, "INSERT INTO outbox (aggregatetype, type) VALUES ($1, 'Keyless') RETURNING id::text", f.name)
	f.insert(5, orderKeys(9)...)
	relay.WaitLog("parked an event", id, "invalid_record")
	f.assertDeliveredOnce()
}

func TestParkedCommands(t *testing.T) {
	t.Parallel()
	f := parkingSetup(t)
	f.config["parking.retry_interval"] = "30s"
	parked := func(args ...string) []string { return append([]string{"parked"}, args...) }
	f.expectExit(1, parked("list"), "never run")
	relay := f.start()
	const hostile = "order-\x1b[2J"
	first, second := f.insertBulky(hostile), f.insertBulky("order-2")
	behind := f.insert(2, hostile, "order-2")
	f.awaitParked(6)
	f.awaitAcknowledged()

	if output := f.expectExit(0, parked("list"), first, behind[3], `order-\x1b[2J`, "Parked: 6 (4 behind_parked, 2 too_large)"); strings.Contains(output, "\x1b") {
		t.Error("list passes control characters to the terminal")
	}
	if list := f.parkedList("--reason", "too_large", "--topic", f.topic, "--limit", "1"); list.Parked != 6 || len(list.Events) != 1 ||
		list.Events[0].ID != first || list.Events[0].Key != hostile {
		t.Errorf("got the list %+v", list)
	}
	for _, form := range []string{"--json=false", "--json"} {
		if output := f.expectExit(0, parked("show", strings.ToUpper(first), form), "too_large"); strings.Contains(output, "xxx") || strings.Contains(output, `: 1}`) {
			t.Errorf("show gives the content unasked:\n%.500s", output)
		}
	}
	f.expectExit(0, parked("show", first, "--payload"), `{"n": 1}`)

	f.expectExit(2, parked("discard"), "by their ids")
	f.expectExit(1, parked("discard", first, "no-such-id"), `"no-such-id"`)
	f.awaitParked(6)
	f.forget(first)
	f.expectExit(0, parked("discard", first, "--note", "sent as a link"), "Discarded: 1")
	f.db.Await("SELECT array_agg(convert_from(event_id, 'UTF8') || reason || note || discarded_by) = $1 FROM outbox_relay.discarded",
		[]string{first + "too_large" + "sent as a link" + "postgres"})
	relay.WaitMetric("parked_events", bed.Is(3))
	f.expectExit(1, parked("retry", "--json"), `"published": 0`, `"parked": 3`)

	relay.Stop()
	f.expectExit(1, parked("retry"), "no relay leads")
	f.forget(behind[1])
	f.expectExit(0, parked("discard", "--position", fmt.Sprint(f.parkedList().Events[1].Position)), behind[1])
	f.expectExit(0, parked("show", second), "too_large")

	f.start()
	f.expectExit(1, parked("retry"), "Parked: 2 ")
	f.kafka.SetTopic(f.topic, "max.message.bytes", "100000")
	bed.Eventually(t, "a retry to succeed", func() bool { return f.run(parked("retry")...).Code == 0 })
	f.assertDeliveredOnce()
	f.expectExit(0, parked("list"), "No event is parked")
}

func TestDiscardRefusesASharedID(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec("ALTER TABLE outbox DROP CONSTRAINT outbox_pkey, ALTER id DROP NOT NULL, ALTER id DROP DEFAULT, ALTER id TYPE text")
	f.start()
	f.db.Exec("INSERT INTO outbox VALUES ('7', 'no topic', 'order-1', 'A'), ('7', 'no topic', 'order-2', 'A'), (NULL, $1, 'order-3', 'A')", f.name)
	f.awaitParked(3)
	f.expectExit(1, []string{"parked", "discard", "7"}, "--position")
	f.expectExit(0, []string{"parked", "discard", "--position", "2,3"}, "Discarded: 2")
	f.expectExit(0, []string{"parked", "discard", "7"}, "order-1")
}
