package e2e

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// releasedCommit is the release whose stored data today's relay must carry on from.
const releasedCommit = "d13cde63ff00"

// setupReleased makes a fixture that runs the released relay until upgrade is called.
func setupReleased(t *testing.T) *fixture {
	t.Helper()
	released, err := bed.PastBinary(t, releasedCommit)
	if err != nil && os.Getenv("REQUIRE_HISTORY") != "" {
		t.Fatalf("cannot build the released relay, %s: %v: run git fetch --unshallow", releasedCommit, err)
	}
	if err != nil {
		t.Skipf("cannot build the released relay, %s: %v", releasedCommit, err)
	}
	f := setup(t)
	f.binary = released
	return f
}

func (f *fixture) upgrade() { f.binary = testedBinary(f.t) }

// useOwningRole makes commands from now on log in as a role that owns the database and any outbox, but is no superuser.
func (f *fixture) useOwningRole() {
	f.t.Helper()
	role := f.db.NewRole("REPLICATION")
	f.db.Exec("ALTER DATABASE " + f.db.Name + " OWNER TO " + role + "; ALTER TABLE IF EXISTS outbox OWNER TO " + role)
	f.config["postgres.url"] = f.db.URLAs(role)
}

var advisedCommand = regexp.MustCompile("`outbox-relay ([^`]+)`")

// startAsAdvised starts a command. If that refuses, it follows the one command that the refusal names and starts again.
func (f *fixture) startAsAdvised(command string) (relay *bed.Relay, advice string) {
	f.t.Helper()
	relay = f.binary.Launch(f.t, f.config, command)
	bed.Eventually(f.t, command+" to be ready or to refuse", func() bool {
		status, _ := relay.Get("/readyz")
		return status == http.StatusOK || !relay.Running()
	})
	if relay.Running() {
		return relay, ""
	}
	refusal := relay.Result().AssertFails(2).Stderr
	named := advisedCommand.FindAllStringSubmatch(refusal, -1)
	if len(named) == 0 {
		f.t.Fatalf("the refusal names no command: %s", refusal)
	}
	advice = named[len(named)-1][1]
	config := f.config
	if strings.Contains(refusal, "URL of the schema's owner") {
		config = config.With(bed.Config{"postgres.url": f.db.URL()})
	}
	if output := f.binary.MustRun(f.t, config, strings.Fields(advice)...); strings.Contains(advice, "--print") {
		f.db.Script(output)
	}
	return f.binary.Start(f.t, f.config, command), advice
}

// troubledOutbox has a key of each kind: ones that flow, and ones held by an event that is too large, whose topic is
// missing, or whose row is unusable.
type troubledOutbox struct {
	*fixture
	// late is the fixture's view of the missing topic.
	late *fixture
	// flowing and held count the events that are due in the topic and in parking.
	flowing, held int
}

// newTroubledOutbox gives the fixture a table of the kind "plain", "tracked" or "partitioned".
func newTroubledOutbox(f *fixture, kind string) *troubledOutbox {
	f.t.Helper()
	if kind == "tracked" {
		f.track()
	}
	f.refuseBulky()
	f.db.Exec("ALTER TABLE outbox ADD extra text DEFAULT nullif(current_setting('test.extra', true), '')")
	f.config = f.config.With(bed.Config{
		"outbox.topic": "outbox.event.{aggregatetype}.strict", "outbox.columns.headers": "extra", "kafka.create_topics": false, "parking.topic_wait": "1s",
	})
	if kind == "partitioned" {
		f.partition()
	}
	late := *f
	late.name, late.events = f.name+".late", newLedger()
	late.topic = "outbox.event." + late.name + ".strict"
	return &troubledOutbox{fixture: f, late: &late}
}

// park commits the events that hold their keys, and later ones.
func (o *troubledOutbox) park() {
	o.t.Helper()
	o.insert(1, "bulky", "unusable")
	o.insertBulky("bulky")
	tx := o.db.Begin()
	_, err := tx.Exec(o.t.Context(), "SET LOCAL test.extra = 'no object'")
	bed.Must(o.t, err)
	o.insertIn(tx, 1, "unusable")
	bed.Must(o.t, tx.Commit(o.t.Context()))
	o.flowing, o.held = o.flowing+2, o.held+2
	o.write()
}

// write commits events for every key. It returns the transaction's id, and a WAL position just before its commit.
func (o *troubledOutbox) write() (xid, lsn string) {
	o.t.Helper()
	tx := o.db.Begin()
	o.held += len(o.insertIn(tx, 2, "bulky", "unusable")) + len(o.late.insertIn(tx, 2, "order-1", "order-2"))
	o.flowing += len(o.insertIn(tx, 20, orderKeys(5)...))
	bed.Must(o.t, tx.QueryRow(o.t.Context(), "SELECT pg_current_xact_id()::text, pg_current_wal_insert_lsn()::text").Scan(&xid, &lsn))
	bed.Must(o.t, tx.Commit(o.t.Context()))
	return xid, lsn
}

// assertHeld waits until all is published or parked, and checks that no event has passed a parked one of its key.
func (o *troubledOutbox) assertHeld() {
	o.t.Helper()
	o.db.Await("SELECT count(*) >= $1 FROM outbox_relay.parked", o.held)
	records := o.kafka.Await(o.topic, o.flowing)
	held := 0
	for _, record := range records {
		if !strings.HasPrefix(string(record.Key), "order-") && string(record.Value) != `{"n": 1}` {
			held++
		}
	}
	if held > 0 {
		o.t.Fatalf("%d events have overtaken a parked one", held)
	}
}

// killBeforeTheCheckpoint has a relay deliver more events, and kills it before it can store that it has.
func (o *troubledOutbox) killBeforeTheCheckpoint() {
	o.t.Helper()
	xid, lsn := o.write()
	o.db.Exec(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN NEW; END';
		CREATE TRIGGER stall BEFORE UPDATE ON outbox_relay.checkpoint FOR EACH ROW
		WHEN (NEW.snapshot IS NULL AND NEW.lsn > '` + lsn + `' OR pg_visible_in_snapshot('` + xid + `', NEW.snapshot)) EXECUTE FUNCTION stall()`)
	relay := o.launch()
	o.assertHeld()
	relay.Kill()
	o.db.Exec("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'outbox-relay%'")
	o.db.Exec("DROP FUNCTION stall CASCADE")
}

// cure removes the causes of parking, the last by a corrected mapping, and returns how many records were repeats.
func (o *troubledOutbox) cure(relay *bed.Relay) (repeats int) {
	o.t.Helper()
	o.kafka.SetTopic(o.topic, "max.message.bytes", "1000000")
	o.kafka.CreateTopic(o.late.topic, 3, nil)
	o.late.assertDelivered()
	o.db.Await("SELECT NOT EXISTS (SELECT FROM outbox_relay.parked WHERE key = 'bulky')")
	o.stopCleanly(relay)

	delete(o.config, "outbox.columns.headers")
	o.write()
	relay = o.start()
	repeats = o.assertDelivered() + o.late.assertDelivered()
	o.awaitParked(0)
	assertNoGap(o.t, relay)
	return repeats
}

func (f *fixture) stopCleanly(relay *bed.Relay) {
	f.t.Helper()
	if code := relay.Stop(); code != 0 {
		f.t.Fatalf("exit code %d after SIGTERM", code)
	}
}
