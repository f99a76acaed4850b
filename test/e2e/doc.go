// Package e2e tests the built relay, with the race detector, on real Postgres and Kafka.
//
// A test reads like this:
//
//	func TestSurvivesKill(t *testing.T) {
//		t.Parallel()
//		f := setup(t)
//		relay := f.start()
//		f.insert(100, "order-1", "order-2")
//		relay.Kill()
//		f.start()
//		f.assertDelivered()
//	}
//
// setup (fixture_test.go) gives a database with a plain outbox, a topic, and a config that
// a test may change before it starts a relay. events_test.go writes and checks numbered events.
// Package bed has the rest: SQL, processes, metrics, records and faults.
//
// All tests share one Postgres and one Kafka, each started on first use. f.kafkaLink and
// f.postgresLink give a test outages that no other test sees. The shared broker creates no topic
// by itself; the fixture's config sets kafka.create_topics instead.
//
// A test takes servers of its own, through setupOn, if it stops one or changes its settings.
// A Postgres costs about a second of CPU and a broker ten. It also needs its own Postgres if it
// keeps a writing transaction open for long, which delays every new slot in the cluster, or if it
// depends on how much WAL is written.
package e2e
