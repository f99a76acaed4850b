package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestThePositionOfACopyOfTheDatabaseIsNotTrusted(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	f.config["kafka.delivery"] = "exactly-once"
	relay := f.start()
	f.insert(1, "order-1")
	f.assertDeliveredOnce()
	relay.Stop()

	clone := f.db.Server.StartClone().Open(t, f.db.Name)
	clone.Exec("CREATE TABLE filler AS SELECT generate_series(1, 100000)")
	f.insert(10, "order-1")
	other := f.binary.Start(t, f.config.With(bed.Config{"postgres.url": clone.URL()}), "run")
	clone.Exec("INSERT INTO outbox (aggregatetype, aggregateid, type) VALUES ($1, 'order-1', 'Staged')", f.name+"_staging")
	f.kafka.Await(f.topic+"_staging", 1)
	other.Stop()

	f.start()
	f.assertDeliveredOnce()
}

func TestAPositionDoesNotVouchForParkingThatAFailoverHasLost(t *testing.T) {
	t.Parallel()
	f := setupTracked(t, bed.StartPostgres(t, nil))
	f.topic += ".late"
	f.config = f.config.With(bed.Config{"kafka.delivery": "exactly-once", "source.mode": "poll", "outbox.topic": f.topic,
		"kafka.create_topics": false, "parking.topic_wait": "100ms"})
	standby := f.db.Server.StartStandby("standby", nil).Open(t, f.db.Name)
	relay := f.start()
	// The lock holds up the parking until the standby has the scan, and has stopped following.
	obstacle := f.db.Begin()
	_, err := obstacle.Exec(t.Context(), "LOCK TABLE outbox_relay.parked IN SHARE MODE")
	bed.Must(t, err)
	f.insert(1, "order-1")
	f.db.Await("SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'outbox_relay.parked'::regclass AND NOT granted)")
	standby.Await("SELECT scan_to IS NOT NULL FROM outbox_relay.checkpoint")
	standby.Server.Promote()
	bed.Must(t, obstacle.Rollback(t.Context()))
	f.awaitSnapshot()
	relay.Kill()

	f.db, f.config["postgres.url"] = standby, standby.URL()
	f.assertHolds("NOT EXISTS (SELECT FROM outbox_relay.parked)")
	f.kafka.CreateTopic(f.topic, 3, nil)
	f.start()
	f.assertDeliveredOnce()
}

func TestOfTwoRelaysOnOnePositionTopicTheNewerGivesWay(t *testing.T) {
	t.Parallel()
	older, newer := setup(t), setup(t)
	for _, f := range []*fixture{older, newer} {
		f.config["kafka.delivery"], f.config["name"], f.config["postgres.slot"] = "exactly-once", older.name, f.name
	}
	older.start()
	older.insert(1, "order-1")
	older.assertDeliveredOnce()
	relay := newer.start()
	stops := []func(){older.keepWriting("order-1"), newer.keepWriting("order-1")}
	relay.Result().AssertFails(2, "a relay in another database", "set kafka.position_topic")
	newer.run("doctor").AssertPrints(1, "a relay in another database")

	newer.config["kafka.position_topic"] = newer.topic + ".position"
	newer.start()
	for _, stop := range stops {
		stop()
	}
	older.assertDeliveredOnce()
	newer.assertDeliveredOnce()
}

func TestARelayThatIsSetUpAnewKeepsItsPositionTopic(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["kafka.delivery"], f.config["source.backfill"] = "exactly-once", "none"
	for range 2 {
		for range 2 {
			relay := f.start()
			f.db.AwaitStreaming(relay.Process, f.name)
			f.insert(2, "order-1")
			f.assertDeliveredOnce()
			relay.Stop()
		}
		f.awaitSlotFree()
		f.mustRun("teardown")
	}
}

func TestAMissingTopicHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]bed.Config{
		"in a transaction":   {"kafka.delivery": "exactly-once"},
		"with a full buffer": {"kafka.buffer_size": "64KiB"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.config = f.config.With(settings).With(bed.Config{"kafka.create_topics": false, "parking.topic_wait": "1h"})
			relay := f.start()
			for _, suffix := range []string{"_a", "_b"} {
				f.db.Exec("INSERT INTO outbox (aggregatetype, aggregateid, type) SELECT $1, n % 7, 'Early' FROM generate_series(1, 1000) n", f.name+suffix)
				f.insert(5, "order-1")
				f.assertDeliveredOnce()
			}
			if parked, _ := relay.Metric("parked_events"); parked != 0 {
				t.Errorf("%v parked events would alert before parking.topic_wait is over", parked)
			}
			f.kafka.CreateTopic(f.topic+"_a", 1, nil)
			if got := len(f.kafka.Await(f.topic+"_a", 1000)); got != 1000 {
				t.Errorf("the late topic has %d records", got)
			}
		})
	}
}

// The standby gets the parking, and not the later write that says its transaction has committed.
func TestAFailoverJustAfterAParkingKeepsTheEvent(t *testing.T) {
	t.Parallel()
	f := setupTracked(t, bed.StartPostgres(t, nil))
	f.config = f.config.With(bed.Config{"kafka.delivery": "exactly-once", "source.mode": "poll",
		"kafka.create_topics": false, "parking.topic_wait": "100ms", "parking.retry_interval": "1s"})
	standby := f.db.Server.StartStandby("standby", nil).Open(t, f.db.Name)
	link := f.kafkaLink()
	relay := f.start()
	f.insert(1, "order-0")
	f.assertDeliveredOnce()
	link.Slow(400 * time.Millisecond)
	tx := f.db.Begin()
	_, err := tx.Exec(t.Context(), "INSERT INTO outbox (aggregatetype, aggregateid, type) VALUES ($1, 'order-1', 'Late')", f.name+"_late")
	bed.Must(t, err)
	// These take a second Kafka transaction, which parks nothing.
	f.insertIn(tx, 25_000, "order-1")
	bed.Must(t, tx.Commit(t.Context()))
	standby.Await("SELECT count(*) = 1 FROM outbox_relay.parked")
	relay.Signal(syscall.SIGSTOP)
	standby.Server.Promote()
	relay.Signal(syscall.SIGCONT)
	link.Heal()
	f.awaitSnapshot()
	relay.Kill()

	f.db, f.config["postgres.url"] = standby, standby.URL()
	f.kafka.CreateTopic(f.topic+"_late", 1, nil)
	f.start()
	f.kafka.Await(f.topic+"_late", 1)
}

func TestSwitchingDeliveryAndBackKeepsAnEventThatWasJustParked(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config = f.config.With(bed.Config{"kafka.delivery": "exactly-once", "kafka.create_topics": false, "parking.topic_wait": "100ms"})
	link := f.kafkaLink()
	relay := f.start()
	// This holds the relay between Kafka's commit and its own note of that.
	f.db.Exec(`CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END';
		CREATE TRIGGER hang BEFORE UPDATE ON outbox_relay.parked FOR EACH ROW EXECUTE FUNCTION hang()`)
	f.db.Exec("INSERT INTO outbox (aggregatetype, aggregateid, type) VALUES ($1, 'order-1', 'Late')", f.name+"_late")
	const hangs = " FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
	f.db.Await("SELECT count(*) > 0" + hangs)
	relay.Kill()
	f.db.Exec("SELECT pg_terminate_backend(pid)" + hangs + "; DROP FUNCTION hang CASCADE")

	link.Cut()
	relay = f.binary.Launch(t, f.config.With(bed.Config{"kafka.delivery": "at-least-once"}), "run")
	f.awaitParked(0)
	relay.Kill()
	link.Heal()
	f.kafka.CreateTopic(f.topic+"_late", 1, nil)
	f.start()
	f.kafka.Await(f.topic+"_late", 1)
}

func TestADeletedPositionTopicComesBackCompacted(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["kafka.delivery"], f.config["kafka.position_topic"], f.config["kafka.topic_partitions"] = "exactly-once", f.name, 4
	f.startStreaming()
	_, err := f.kafka.Admin.DeleteTopic(t.Context(), f.name)
	bed.Must(t, err)
	f.insert(1, orderKeys(6)...)
	f.assertDeliveredOnce()
	configs, err := f.kafka.Admin.DescribeTopicConfigs(t.Context(), f.name)
	bed.Must(t, err)
	if !slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.Key == "cleanup.policy" && c.MaybeValue() == "compact" }) {
		t.Error("the position topic is not compacted")
	}
}

func TestNoEventGoesToThePositionTopic(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.track()
	f.config["kafka.delivery"], f.config["kafka.position_topic"] = "exactly-once", f.name
	f.insert(1, "order-1")
	f.relayAllAndStop()
	if result := f.run("replay", "--all", "--to-topic", f.name); result.Code == 0 || !strings.Contains(result.Stdout+result.Stderr, "kafka.position_topic") {
		t.Errorf("replay: %+v", result)
	}
	f.start()
	f.insert(1, "order-1")
	f.assertDeliveredOnce()
}
