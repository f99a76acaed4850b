package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// downgrade takes a partitioned table and the schema back to version 1.
func (f *fixture) downgrade() {
	f.t.Helper()
	f.db.Exec(`DROP TRIGGER outbox_relay_guard_receipt ON outbox; DROP TABLE outbox_relay.receipt; DROP FUNCTION outbox_relay.guards;
		ALTER TABLE outbox_relay.checkpoint DROP guards; UPDATE outbox_relay.version SET version = 1`)
}

func TestAPartitionedTableOfTheFirstSchemaAsksForInit(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"poll", "auto"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.partition()
			// Without REPLICATION, auto polls too.
			role := f.db.NewRole("")
			f.config["source.mode"] = mode
			f.mustRun("init", "--role", role)
			owner := f.config.With(nil)
			f.config["postgres.url"] = f.db.URLAs(role)
			f.start().Stop()
			f.downgrade()
			f.insert(2, "order-1")

			f.binary.Run(t, owner, "run").AssertFails(2, "leaves no receipts", "`outbox-relay init`")
			f.db.Script(f.mustRun("init", "--print"))
			relay := f.start()
			f.assertDeliveredOnce()
			assertNoGap(t, relay)
			relay.Stop()
			f.insert(1, "order-1")
			f.db.Exec("DROP TABLE early")
			f.launch().WaitLog("stopped at a gap", "unsent rows have left")
		})
	}
}

// The triggers run as the role that first made them, whoever runs the migration.
func TestAMigrationByASuperuserLeavesOtherRolesAbleToWork(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	superuser, owner, relay := f.config.With(nil), f.db.NewRole(""), f.db.NewRole("")
	f.db.Exec("ALTER DATABASE " + f.db.Name + " OWNER TO " + owner + `; ALTER TABLE outbox RENAME TO shape;
		CREATE TABLE outbox (LIKE shape INCLUDING DEFAULTS) PARTITION BY LIST (aggregateid); CREATE TABLE rest PARTITION OF outbox DEFAULT;
		ALTER TABLE outbox OWNER TO ` + owner + "; ALTER TABLE rest OWNER TO " + owner)
	asOwner := f.config.With(bed.Config{"postgres.url": f.db.URLAs(owner)})
	f.binary.MustRun(t, asOwner, "init", "--track", "--role", relay)
	f.config["postgres.url"] = f.db.URLAs(relay)
	f.start().Stop()
	f.downgrade()

	f.binary.MustRun(t, superuser, "init", "--track")
	f.insert(2, "order-1")
	running := f.start()
	f.assertDeliveredOnce()
	f.awaitSnapshot()
	running.Stop()
	f.binary.MustRun(t, asOwner, "init", "--role", relay)

	// The schema may also belong to another role than the triggers do.
	f.db.Exec("ALTER TABLE outbox_relay.receipt OWNER TO " + relay)
	f.binary.MustRun(t, superuser, "init")
	f.insert(2, "order-1")
}
