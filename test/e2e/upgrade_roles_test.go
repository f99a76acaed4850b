package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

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
