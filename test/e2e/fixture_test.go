package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// fixture is one test's own database, topic and relay config.
type fixture struct {
	t *testing.T
	// name is the relay's name, and the aggregatetype of its events.
	name string
	// topic has three partitions. It is "outbox.event." + name, and a safe prefix for more topics.
	topic string
	// config is read each time that a command starts.
	config  bed.Config
	binary  bed.Binary
	db      *bed.DB
	cluster *bed.Kafka
	kafka   *bed.Client
	events  *ledger
}

// setup makes a fixture with a plain outbox on the shared servers.
func setup(t *testing.T) *fixture {
	t.Helper()
	return setupOn(t, sharedPostgres(), sharedKafka())
}

// setupOn is setup on servers of the test's choice.
func setupOn(t *testing.T, postgres *bed.Postgres, cluster *bed.Kafka) *fixture {
	t.Helper()
	name := bed.Name("relay")
	f := &fixture{
		t: t, name: name, topic: "outbox.event." + name, binary: testedBinary(t),
		db: postgres.NewDatabase(t), cluster: cluster, kafka: cluster.Client(t), events: newLedger(),
	}
	f.config = bed.Config{"name": name, "postgres.url": f.db.URL(), "kafka.brokers": cluster.Addrs(), "kafka.create_topics": true}
	f.db.Exec(bed.PlainOutbox)
	f.kafka.CreateTopic(f.topic, 3, nil)
	return f
}

// track replaces the empty plain outbox with the tracked one that init makes.
func (f *fixture) track() {
	f.t.Helper()
	f.db.Exec("DROP TABLE outbox")
	f.mustRun("init")
}

// useGrantedRole makes commands from now on log in as a role that has only what init grants.
func (f *fixture) useGrantedRole() (role string) {
	f.t.Helper()
	role = f.db.NewRole("")
	f.mustRun("init", "--role", role)
	f.config["postgres.url"] = f.db.URLAs(role)
	return role
}

// kafkaLink makes relays started from now on reach Kafka through a link.
func (f *fixture) kafkaLink() *bed.Link {
	f.t.Helper()
	link := f.cluster.Link(f.t)
	f.config["kafka.brokers"] = link.Addrs
	return link
}

// postgresLink makes relays started from now on reach Postgres through a link.
func (f *fixture) postgresLink() *bed.Link {
	f.t.Helper()
	link := bed.NewLink(f.t, f.db.Server.Addr)
	f.config["postgres.url"] = f.db.URLVia(link.Addr)
	return link
}

// setupTracked makes a fixture with the table that init makes.
func setupTracked(t *testing.T, postgres *bed.Postgres) *fixture {
	t.Helper()
	f := setupOn(t, postgres, sharedKafka())
	f.track()
	return f
}

// setupPolling makes a fixture in mode poll, whose table is still plain.
func setupPolling(t *testing.T) *fixture {
	t.Helper()
	f := setupOn(t, pollingPostgres(), sharedKafka())
	f.config["source.mode"] = "poll"
	return f
}

// useTopicWith moves the fixture to a topic made with the settings. A busy broker is slow to apply a change of them.
func (f *fixture) useTopicWith(settings bed.Settings) {
	f.t.Helper()
	f.topic += ".strict"
	f.config["outbox.topic"] = f.topic
	f.kafka.CreateTopic(f.topic, 3, settings)
}

// setupParking is setup, then refuseBulky.
func setupParking(t *testing.T) *fixture {
	t.Helper()
	f := setup(t)
	f.refuseBulky()
	return f
}

// refuseBulky gives a topic that takes at most 10 kB, and a relay that retries parked events often.
func (f *fixture) refuseBulky() {
	f.t.Helper()
	f.useTopicWith(bed.Settings{"max.message.bytes": "10000"})
	f.db.Exec("ALTER TABLE outbox ALTER type TYPE text")
	f.config["outbox.headers"] = []map[string]string{{"name": "type", "column": "type"}}
	f.config["parking.retry_interval"], f.config["parking.topic_wait"] = "1s", "2s"
}

// partition replaces the empty outbox with a tracked one. Partition early takes the key order-1, and rest any other.
func (f *fixture) partition() {
	f.t.Helper()
	f.db.Exec(`ALTER TABLE outbox RENAME TO shape; CREATE TABLE outbox (LIKE shape INCLUDING DEFAULTS) PARTITION BY LIST (aggregateid);
		CREATE TABLE rest PARTITION OF outbox DEFAULT`)
	f.mustRun("init", "--track")
	f.db.Exec("CREATE TABLE early PARTITION OF outbox FOR VALUES IN ('order-1')")
}
