package e2e

import (
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// addStandby copies the fixture's server, and lists the copy first in the relay's URL.
func (f *fixture) addStandby(settings bed.Settings) *bed.DB {
	f.t.Helper()
	standby := f.db.Server.StartStandby("standby", settings)
	f.config["postgres.url"] = f.db.URLVia(standby.Addr + "," + f.db.Server.Addr)
	return standby.Open(f.t, f.db.Name)
}

// failOver crashes the primary once the standby has all of its WAL, and promotes that after the relay has tried it.
func (f *fixture) failOver(relay *bed.Relay, standby *bed.DB) {
	f.t.Helper()
	standby.Await("SELECT pg_last_wal_replay_lsn() >= $1::pg_lsn", f.walPosition())
	f.db.Server.Crash()
	relay.WaitMode("connecting")
	standby.Server.Promote()
	f.db = standby
}

func TestPromotionWithASynchronisedSlotLosesNothing(t *testing.T) {
	t.Parallel()
	primary := bed.StartPostgres(t, nil)
	f := setupOn(t, primary, sharedKafka())
	if !f.postgresIsAtLeast(17) {
		t.Skip("slots are synchronised from Postgres 17 on")
	}
	standby := f.addStandby(bed.Settings{"sync_replication_slots": "on"})
	primary.Configure(bed.Settings{"synchronized_standby_slots": "standby"})
	primary.Reload()
	link := f.kafkaLink()
	relay := f.start()
	f.db.Await("SELECT failover FROM pg_replication_slots WHERE slot_name = $1", f.name)
	// The copy becomes usable only once the slot has moved on.
	bed.Eventually(t, "the standby to have the slot", func() bool {
		f.insert(1, "order-1", "order-2")
		f.db.Exec("SELECT pg_log_standby_snapshot()")
		return bed.Value[bool](standby, "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE synced AND NOT temporary)")
	})
	f.assertDelivered()

	link.Cut()
	f.insert(50, "order-1", "order-2")
	// From here on, only the slot knows these events.
	f.db.Exec("DELETE FROM outbox")
	f.db.Await("SELECT behind_since IS NOT NULL FROM outbox_relay.checkpoint")
	f.failOver(relay, standby)
	f.insert(5, "order-1", "order-2")
	link.Heal()
	f.assertDelivered()
	f.awaitAcknowledged()
	if strings.Contains(relay.Log(), "gap") {
		t.Errorf("the relay saw a gap:\n%s", relay.Log())
	}
}

func TestPromotionWithoutTheSlotIsAGap(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	standby, link := f.addStandby(nil), f.kafkaLink()
	link.Cut()
	relay := f.start()
	f.insert(1, "order-1", "order-2")
	f.failOver(relay, standby)
	link.Heal()
	relay.WaitLog("level=ERROR", "did not survive a failover", "recover")
	relay.WaitMode("stopped", `reason="gap"`)
	f.mustRun("recover", "--backfill")
	f.insert(5, "order-1", "order-2")
	f.assertDelivered()
}

func TestRelayIsNeverASynchronousStandby(t *testing.T) {
	t.Parallel()
	// Otherwise dropping the test's database would wait for a standby.
	server := bed.StartPostgres(t, bed.Settings{"synchronous_commit": "local"})
	f := setupOn(t, server, sharedKafka())
	// The URL's own name must not get the relay past the check.
	f.config["postgres.url"] = f.db.URL() + "&application_name=replica_1"
	relay := f.start()
	f.db.Await("SELECT application_name = 'outbox-relay' FROM pg_stat_replication")

	server.Configure(bed.Settings{"synchronous_standby_names": "*"})
	server.Reload()
	relay.Result().AssertFails(2, "list the real standbys by name")
	f.db.Await("SELECT count(*) = 0 FROM pg_stat_replication")

	const named = `ANY 1 (replica_1, "Outbox-Relay")`
	server.Configure(bed.Settings{"synchronous_standby_names": named})
	server.Reload()
	f.db.Await("SELECT current_setting('synchronous_standby_names') = $1", named)
	f.run("run").AssertFails(2, "synchronous_standby_names", "matches the relay")
}
