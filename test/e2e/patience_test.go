package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// awaitWaitOf waits until a connection of the relay has been in one statement, at a wait event, for some seconds.
// It returns the server process.
func (f *fixture) awaitWaitOf(event string, seconds int) int {
	f.t.Helper()
	const from = ` FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'outbox-relay'
		AND wait_event = $1 AND query_start < now() - make_interval(secs => $2)`
	f.db.Await("SELECT count(*) > 0"+from, event, seconds)
	return bed.Value[int](f.db, "SELECT min(pid)"+from, event, seconds)
}

func assertUninterrupted(t *testing.T, relay *bed.Relay) {
	t.Helper()
	if strings.Contains(relay.Log(), "interrupted") {
		t.Errorf("the relay started over:\n%s", relay.Log())
	}
}

// A walsender that cannot read the catalog is as silent as one that decodes a huge transaction, and costs no CPU.
func TestABusyWalsenderIsWaitedFor(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	f.db.Exec("CREATE TYPE urgency AS ENUM ('low'); ALTER TABLE outbox ADD urgency urgency DEFAULT 'low'")
	role := f.db.NewRole("REPLICATION")
	f.mustRun("init", "--track", "--role", role)
	f.config["postgres.url"], f.config["source.mode"] = f.db.URLAs(role), "wal"
	relay := f.startStreaming()
	f.awaitAcknowledged()

	writer, obstacle := f.db.Begin(), f.db.Begin()
	f.insertIn(writer, 5, "order-1")
	// The writer reads the catalog before it is locked, and the walsender only after.
	_, err := obstacle.Exec(t.Context(), "LOCK pg_enum")
	bed.Must(t, err)
	bed.Must(t, writer.Commit(t.Context()))
	f.db.Await(`SELECT EXISTS (SELECT FROM pg_locks JOIN pg_replication_slots ON pid = active_pid
		WHERE NOT granted AND waitstart < now() - interval '18 seconds')`)
	bed.Must(t, obstacle.Rollback(t.Context()))
	f.assertDeliveredOnce()
	assertUninterrupted(t, relay)
}

func TestASilentSessionIsNoticedInTheMiddleOfARetryOfParkedEvents(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	f.refuseBulky()
	link := f.postgresLink()
	relay := f.start()
	f.insertBulky("order-1")
	f.awaitParked(1)

	obstacle := f.db.Begin()
	_, err := obstacle.Exec(t.Context(), "LOCK outbox_relay.parked")
	bed.Must(t, err)
	f.awaitWaitOf("relation", 0)
	link.Freeze()
	bed.Must(t, obstacle.Rollback(t.Context()))
	bed.Within(t, 30*time.Second, "the leader gives up its silent session", func() bool {
		leads, found := relay.Metric("leader")
		return found && leads == 0
	})
	relay.WaitLog("interrupted", "the server has sent nothing for 8s")
}

// requireAbsentStandby has every later commit wait, except those of the test's own connections.
func (f *fixture) requireAbsentStandby() {
	f.t.Helper()
	f.db.Server.Configure(bed.Settings{"synchronous_standby_names": "absent"})
	f.db.Server.Reload()
}

func setupWithLocalCommits(t *testing.T) *fixture {
	t.Helper()
	return setupOn(t, bed.StartPostgres(t, bed.Settings{"synchronous_commit": "local"}), sharedKafka())
}

func TestACommitWaitsForASynchronousStandbyThatIsAway(t *testing.T) {
	t.Parallel()
	f := setupWithLocalCommits(t)
	relay := f.start()
	f.requireAbsentStandby()
	defer f.keepWriting("order-1")()
	f.awaitWaitOf("SyncRep", 11)
	assertUninterrupted(t, relay)
	assertMentions(t, f.run("status").Stdout, "a synchronous standby to confirm a commit")

	// The wait does not keep the relay from stopping.
	if code := relay.Stop(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestACommitDoesNotWaitForTheRelaysOwnStream(t *testing.T) {
	t.Parallel()
	f := setupWithLocalCommits(t)
	relay := f.start()
	f.requireAbsentStandby()
	defer f.keepWriting("order-1")()
	f.awaitWaitOf("SyncRep", 0)
	f.db.Server.Configure(bed.Settings{"synchronous_standby_names": "*"})
	f.db.Server.Reload()
	relay.Result().AssertFails(2, "list the real standbys by name")
	f.db.Await("SELECT count(*) = 0 FROM pg_stat_replication")
}

func TestACancelledWaitForAStandbyAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	f := setupWithLocalCommits(t)
	relay := f.start()
	f.requireAbsentStandby()
	stop := f.keepWriting("order-1")
	waiting := f.awaitWaitOf("SyncRep", 1)
	stop()
	before := bed.Value[string](f.db, "SELECT lsn::text FROM outbox_relay.checkpoint")
	f.db.Exec("SELECT pg_cancel_backend($1)", waiting)
	relay.WaitLog("interrupted", "the wait for a synchronous standby was cancelled")
	f.awaitWaitOf("SyncRep", 2)
	f.assertHolds("confirmed_flush_lsn <= $1::pg_lsn FROM pg_replication_slots", before)

	// The server can shut down while the relay waits.
	f.db.Server.Configure(bed.Settings{"synchronous_standby_names": ""})
	f.db.Server.Restart()
	f.assertDelivered()
}
