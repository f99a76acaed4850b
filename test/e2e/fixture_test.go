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
	events  ledger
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
		t: t, name: name, topic: "outbox.event." + name, binary: bed.RaceBinary(t),
		db: postgres.NewDatabase(t), cluster: cluster, kafka: cluster.Client(t),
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

// start starts a relay and waits until it is ready.
func (f *fixture) start() *bed.Relay {
	f.t.Helper()
	return f.binary.Start(f.t, f.config, "run")
}

// launch starts a relay that may never become ready.
func (f *fixture) launch() *bed.Relay {
	f.t.Helper()
	return f.binary.Launch(f.t, f.config, "run")
}

// run runs a command to its end.
func (f *fixture) run(args ...string) bed.Result {
	f.t.Helper()
	return f.binary.Run(f.t, f.config, args...)
}

// mustRun runs a command that must succeed, and returns its standard output.
func (f *fixture) mustRun(args ...string) string {
	f.t.Helper()
	return f.binary.MustRun(f.t, f.config, args...)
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

// awaitAcknowledged waits until the slot has passed everything committed so far.
func (f *fixture) awaitAcknowledged() {
	f.t.Helper()
	now := bed.Value[string](f.db, "SELECT pg_current_wal_flush_lsn()::text")
	// That may lie past the relay's own last write, which it follows only once someone else has committed.
	f.db.Exec("SELECT pg_current_xact_id()")
	f.db.Await("SELECT confirmed_flush_lsn >= $2::pg_lsn FROM pg_replication_slots WHERE slot_name = $1", f.name, now)
}
