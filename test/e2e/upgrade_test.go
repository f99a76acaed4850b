package e2e

import (
	"fmt"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// upgradeCase is a deployment of the released relay, and the way in which it is upgraded.
type upgradeCase struct {
	table, mode, delivery string
	// role is "owner" if the relay's role has made the schema, or "granted" if it has only what init grants.
	role string
	// migrator is who brings the schema up to date: the "relay" as it starts, a "dba" with init --print, or a "superuser" with init.
	migrator string
	killed   bool
}

func (c upgradeCase) String() string {
	return fmt.Sprintf("%s %s %s %s by %s killed=%t", c.table, c.mode, c.delivery, c.role, c.migrator, c.killed)
}

// deploy starts the released relay, and has it park events.
func (c upgradeCase) deploy(t *testing.T) (*troubledOutbox, *bed.Relay) {
	t.Helper()
	f := setupReleased(t)
	f.config["source.mode"], f.config["kafka.delivery"] = c.mode, c.delivery
	if c.role == "owner" {
		f.useOwningRole()
	}
	o := newTroubledOutbox(f, c.table)
	if c.role == "granted" {
		f.db.Exec("ALTER ROLE " + f.useGrantedRole() + " REPLICATION")
	}
	released := f.start()
	if c.mode != "poll" {
		released.WaitMode("wal")
	}
	o.park()
	o.assertHeld()
	return o, released
}

// startUpgraded migrates the schema, and starts today's relay on the same config.
func (c upgradeCase) startUpgraded(o *troubledOutbox) *bed.Relay {
	o.t.Helper()
	o.upgrade()
	switch c.migrator {
	case "dba":
		o.db.Script(o.mustRun("init", "--print"))
	case "superuser":
		o.binary.MustRun(o.t, o.config.With(bed.Config{"postgres.url": o.db.URL()}), "init")
	}
	relay, advice := o.startAsAdvised("run")
	if needsHelp := c.migrator == "relay" && c.role == "granted"; needsHelp != (advice != "") {
		o.t.Fatalf("the relay's advice is %q", advice)
	}
	return relay
}

func TestUpgrade(t *testing.T) {
	t.Parallel()
	for _, c := range []upgradeCase{
		{"plain", "auto", "at-least-once", "owner", "relay", false},
		{"plain", "auto", "exactly-once", "granted", "relay", true},
		{"tracked", "auto", "exactly-once", "owner", "superuser", false},
		{"tracked", "poll", "exactly-once", "owner", "relay", true},
		{"tracked", "poll", "at-least-once", "granted", "superuser", false},
		{"partitioned", "auto", "at-least-once", "granted", "dba", false},
		{"partitioned", "auto", "exactly-once", "granted", "dba", true},
	} {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			o, released := c.deploy(t)
			o.stopCleanly(released)
			if c.killed {
				o.killBeforeTheCheckpoint()
			}
			o.write()

			relay := c.startUpgraded(o)
			o.write()
			o.assertHeld()
			o.run("parked", "list").AssertPrints(0, "too_large", "topic_missing", "unusable_row")
			o.assertDiagnosis(1, "ok privileges: ", "fail topics: "+o.late.topic)
			if repeats := o.cure(relay); repeats > 0 {
				t.Errorf("%d records are repeats", repeats)
			}
		})
	}
}

func TestUpgradeIsForeseenByDoctor(t *testing.T) {
	t.Parallel()
	f := setupReleased(t)
	f.config["kafka.delivery"], f.config["outbox.topic"] = "exactly-once", f.topic
	f.useOwningRole()
	f.track()
	owner := f.config.With(nil)
	f.db.Exec("ALTER ROLE " + f.useGrantedRole() + " REPLICATION")
	f.stopCleanly(f.assertRelays())

	f.upgrade()
	f.assertDiagnosis(1, "fail schema: init --print")
	f.config = owner
	f.assertDiagnosis(0, "ok schema: will migrate")
	f.assertRelays()
	f.assertDiagnosis(0, "ok schema: needs no migration")
}

func TestUpgradeBesideTheReleasedLeader(t *testing.T) {
	t.Parallel()
	for _, c := range []upgradeCase{
		{table: "plain", mode: "auto", delivery: "exactly-once", role: "owner", migrator: "relay"},
		{table: "tracked", mode: "auto", delivery: "at-least-once", role: "granted", migrator: "dba"},
		{table: "partitioned", mode: "poll", delivery: "exactly-once", role: "granted", migrator: "relay"},
	} {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			o, released := c.deploy(t)
			relay := c.startUpgraded(o)
			// The released leader goes on in the new schema, or exits when it meets a change. Either way the promise holds.
			o.write()
			o.assertHeld()
			o.write()
			stoppedCleanly := released.Stop() == 0

			o.write()
			o.assertHeld()
			if repeats := o.cure(relay); repeats > 0 && (stoppedCleanly || c.delivery == "exactly-once") {
				t.Errorf("%d records are repeats", repeats)
			}
		})
	}
}

func TestUpgradeOfTheInbox(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"owner", "granted"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			f := setupReleased(t)
			f.db.Exec("DROP TABLE outbox")
			f.config = f.config.With(bed.Config{"name": nil, "inbox.consumer": f.name, "inbox.topics": []string{f.topic}})
			if role == "owner" {
				f.useOwningRole()
				f.mustRun("init", "--inbox")
			} else {
				f.config["postgres.url"] = f.db.URLAs(f.db.NewRole(""))
				f.db.Script(f.mustRun("init", "--inbox", "--print"))
			}
			f.kafka.Produce(f.numberedRecords(0, 200)...)
			released := f.startInbox()
			f.assertCopied(200)
			f.stopCleanly(released)
			f.assertHolds("outbox_relay_inbox.claim('application', 'orders', 'handled')")
			// The application acts on some rows, so only their marks remain.
			f.db.Exec("DELETE FROM inbox WHERE convert_from(payload, 'UTF8')::int >= 150")
			f.kafka.Produce(f.numberedRecords(100, 300)...)

			f.upgrade()
			copier, _ := f.startAsAdvised("inbox")
			f.assertCopied(250)
			copier.WaitMetric("inbox_events_copied_total", bed.Is(100))
			// More would mean that it has read the topic from the start.
			copier.WaitMetric("inbox_duplicates_dropped_total", bed.Is(100))
			f.assertHolds("NOT outbox_relay_inbox.claim('application', 'orders', 'handled')")
		})
	}
}
