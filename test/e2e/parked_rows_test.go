package e2e

import (
	"crypto/md5"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestParkedEventsFollowACorrectedTopic(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"wal", "poll"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			f := setupTracked(t, sharedPostgres())
			f.config = f.config.With(bed.Config{"source.mode": mode, "outbox.topic": f.topic + ".typo", "kafka.create_topics": false, "parking.topic_wait": "100ms"})
			relay := f.start()
			f.insert(3, "order-1", "order-2")
			discarded := f.insert(1, "order-3")[0]
			f.awaitParked(7)
			f.awaitSnapshot()
			f.mustRun("parked", "discard", discarded)
			relay.Stop()

			// The header is from a column that the former config did not read.
			f.config["outbox.topic"], f.config["outbox.headers"] = f.topic, []map[string]string{{"name": "type", "column": "type"}}
			f.insert(1, "order-1", "order-2")
			f.start()
			f.awaitParked(0)
			f.mustRun("replay", "--id", discarded)
			f.assertDeliveredOnce()
			for _, record := range f.kafka.Read(f.topic) {
				if bed.Header(record, "type") != "Numbered" {
					t.Errorf("a record lacks the new header: %s", summarise(record))
				}
			}
			f.run("replay", "--topic", f.topic+".typo").AssertFails(1, "no sent and selected row maps to the topic")
		})
	}
}

func TestRowsThatDifferOnlyInPartitionOrTimeAreBothParked(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.topic += ".late"
	f.db.Exec("DROP TABLE outbox; CREATE TABLE outbox (id text, aggregateid text, payload text, part int, at timestamptz)")
	f.config = f.config.With(bed.Config{"outbox.topic": f.topic, "outbox.columns.partition": "part", "outbox.columns.timestamp": "at",
		"kafka.create_topics": false, "parking.topic_wait": "100ms", "parking.retry_interval": "1s"})
	f.start()
	f.db.Exec("INSERT INTO outbox VALUES ('one', 'k', 'v', 0, now()), ('one', 'k', 'v', 1, now()), ('one', 'k', 'v', 1, now() - interval '1s')")
	f.awaitParked(3)
	f.kafka.CreateTopic(f.topic, 2, nil)
	f.kafka.Await(f.topic, 3)
}

func TestParkingIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	f := setupParking(t)
	f.config["parking.max_bytes"] = "90KiB"
	relay := f.start()
	for range 20 {
		f.insertBulky("order-1")
	}
	end := f.walPosition()
	relay.WaitLog("paused", "parking.max_bytes")
	f.assertHolds("count(*) = 5 FROM outbox_relay.parked")
	f.assertNotPassed(end)
	bed.Eventually(t, "status to say so", func() bool { return strings.Contains(f.run("status").Stdout, "waiting for room to park") })
	f.kafka.SetTopic(f.topic, "max.message.bytes", "1000000")
	f.assertDeliveredOnce()
}

// insertHuge commits an event whose payload is small on disk, and takes 128 KiB for each of its numbers as text.
func (f *fixture) insertHuge(key string, numbers int) string {
	f.t.Helper()
	return bed.Value[string](f.db, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT $1, $2, 'Huge', jsonb_agg(1e131071) FROM generate_series(1, $3::int) RETURNING id::text`, f.name, key, numbers)
}

func TestARowPastTheLimitHoldsBackOnlyItsKey(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"wal", "poll", "backfill"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.useTopicWith(bed.Settings{"max.message.bytes": "10000000"})
			f.binary, f.config["source.max_row_size"], f.config["source.backfill"] = bed.ReleaseBinary(t), "1MiB", "all"
			switch source {
			case "poll":
				f.track()
				f.config["source.mode"] = source
			case "wal":
				f.start().Stop()
			default:
				f.db.Exec("ALTER TABLE outbox ADD seq serial")
			}
			f.insert(1, orderKeys(3)...)
			discarded, sent := f.insertHuge("order-1", 600), f.insertHuge("order-2", 30)
			digest := bed.Value[string](f.db, "SELECT md5(payload::text) FROM outbox WHERE id = $1", sent)
			f.insert(2, orderKeys(3)...)
			if source == "wal" {
				// Only the slot has these events now.
				f.db.Exec("DELETE FROM outbox")
			}
			relay := f.start()
			relay.WaitLog("parked an event", discarded, "too_large", "raise source.max_row_size")
			relay.WaitMetric("parked_events", bed.Is(6))
			if got, peak := len(f.kafka.Await(f.topic, 5)), relay.PeakRSS()>>20; got != 5 || peak > 60 {
				t.Errorf("%d events were published, in %d MiB", got, peak)
			}
			f.run("parked", "show", sent, "--payload").AssertPrints(0, "order-2", "too large to show")
			f.mustRun("parked", "discard", discarded)
			f.awaitParked(3)
			relay.Stop()

			f.config["source.max_row_size"] = "8MiB"
			f.start()
			f.awaitParked(0)
			var order []string
			for _, record := range f.kafka.Await(f.topic, 10) {
				if string(record.Key) == "order-2" {
					order = append(order, fmt.Sprintf("%x", md5.Sum(record.Value)))
				}
			}
			if len(order) != 4 || order[1] != digest {
				t.Errorf("the key's values are %v, and the second should be %s", order, digest)
			}
			f.assertHolds("NOT EXISTS (SELECT FROM outbox_relay.parked_piece)")
		})
	}
}

func TestARowPastTheLimitThatHidesItsKeyStopsTheRelay(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.useTopicWith(bed.Settings{"max.message.bytes": "10000000"})
	f.config = f.config.With(bed.Config{"source.max_row_size": "1MiB", "outbox.columns.key": "payload", "outbox.key_member": "order"})
	f.start().Stop()
	f.db.Exec("INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('', '', '', jsonb_build_object('order', 7, 'scan', repeat('x', 2000000)))")
	f.run("run").AssertFails(1, "too large to read", "raise source.max_row_size")
	// A supervisor restarts it, and each start must not add to the WAL that the slot holds.
	f.assertHolds("pg_relation_size('outbox_relay.parked_piece') = 0")
	f.config["source.max_row_size"] = "4MiB"
	f.start()
	f.kafka.Await(f.topic, 1)
}

func TestALargeColumnThatNoRecordNeedsHoldsNothingBack(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"wal", "poll"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			f := setupTracked(t, sharedPostgres())
			f.db.Exec("ALTER TABLE outbox ADD attachment text, ALTER attachment SET DEFAULT repeat('x', 2000000)")
			f.config["source.mode"], f.config["source.max_row_size"] = mode, "1MiB"
			f.start().WaitMode(mode)
			f.insert(2, "order-1")
			f.assertDeliveredOnce()
			f.awaitSnapshot()
			f.run("replay", "--all").AssertPrints(0, "Replayed 2 events")
			f.run("doctor").AssertPrints(0, "each of 2 sampled rows makes a record")
		})
	}
}

func TestAParkedRowWhoseKeyTheConfigHidesIsSentAsAdvised(t *testing.T) {
	t.Parallel()
	f := setupParking(t)
	relay := f.start()
	f.insertBulky("order-1")
	f.awaitParked(1)
	f.awaitAcknowledged()
	relay.Stop()
	f.db.Exec("ALTER TABLE outbox ADD order_key text, DROP aggregateid")
	f.config["outbox.columns.key"] = "order_key"
	f.run("doctor").AssertPrints(1, `written without the column "order_key"`)
	f.run("run").AssertFails(2, `written without the column "order_key"`, "map the key and the topic as before, and add any column")

	f.db.Exec("ALTER TABLE outbox ADD aggregateid text")
	f.config["outbox.columns.key"] = nil
	f.kafka.SetTopic(f.topic, "max.message.bytes", "100000")
	f.start()
	f.assertDeliveredOnce()
}

func TestAMissingTopicIsForgottenWithItsEvents(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["kafka.create_topics"], f.config["parking.topic_wait"] = false, "100ms"
	link := f.kafkaLink()
	f.start()
	ids := bed.Column[string](f.db, "INSERT INTO outbox (aggregatetype, aggregateid, type) SELECT $1::text || n, n, 'Stray' FROM generate_series(1, 50) n RETURNING id::text", f.name)
	f.awaitParked(50)
	f.mustRun(append([]string{"parked", "discard"}, ids...)...)
	// Only a span of time can show that nothing is asked.
	bed.Eventually(t, "three seconds without a request", func() bool {
		before := link.Requested()
		time.Sleep(3 * time.Second)
		return link.Requested() == before
	})
}
