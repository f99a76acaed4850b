package e2e

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestParkedEventHoldsBackOnlyItsKey(t *testing.T) {
	t.Parallel()
	f := setupParking(t)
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
			f := setupParking(t)
			f.config["kafka.compression"] = codec
			relay := f.start()
			// These 96 kB compress to about half.
			f.db.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
				SELECT $1, 'order-1', 'Scanned', to_jsonb(repeat(string_agg(md5(n::text), ''), 2)) FROM generate_series(1, 1500) n`, f.name)
			relay.WaitMetric("parked_events", bed.Is(1))
			f.run("parked", "retry").AssertPrints(1, "Published: 0", "1 too_large")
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
	f := setupParking(t)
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
	f := setupParking(t)
	f.config["parking.max_events"] = 5
	relay := f.start()
	f.insertBulky("order-1")
	f.insert(30, "order-1")
	end := f.walPosition()
	relay.WaitLog("level=ERROR", "paused", "parking.max_events")
	f.run("parked", "retry").AssertPrints(1, "Parked: 5 ")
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
	f := setupParking(t)
	f.db.Exec("ALTER TABLE outbox ADD route text DEFAULT 'not a topic'")
	f.config["outbox.topic"] = "{route}"
	relay := f.start()
	ids := f.insert(3, "order-1", "order-2")
	relay.WaitLog("parked an event", ids[0], "unusable_row")
	f.awaitAcknowledged()
	f.run("parked", "show", ids[0], "--payload").AssertPrints(0, "Column route", "not a topic")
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
	f.run("parked", "show", "odd", "--payload").AssertPrints(0, `\x00ff`, `Header a\x00b`)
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
