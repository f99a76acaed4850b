package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestTheRelaysRoleAndTheOwnerTearDownInTurn(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"plain", "tracked"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			owner, role := f.db.NewRole(""), f.db.NewRole("REPLICATION")
			f.db.Exec("GRANT CREATE ON DATABASE " + f.db.Name + " TO " + owner + "; GRANT CREATE ON SCHEMA public TO " + owner +
				"; ALTER TABLE outbox OWNER TO " + owner)
			asOwner := func(args ...string) bed.Result {
				return f.binary.Run(t, f.config.With(bed.Config{"postgres.url": f.db.URLAs(owner)}), args...)
			}
			if kind == "tracked" {
				f.db.Exec("DROP TABLE outbox")
			}
			asOwner("init", "--role", role).AssertPrints(0)
			f.config["postgres.url"] = f.db.URLAs(role)
			f.startStreaming().Stop()
			f.insert(2, "order-1")

			asOwner("teardown").AssertFails(2, "as the relay's role first")
			f.run("teardown").AssertFails(1, "has unsent events", "run the relay")
			relay := f.startStreaming()
			f.assertDeliveredOnce()
			if kind == "tracked" {
				f.awaitSnapshot()
			}
			relay.Stop()
			f.run("teardown").AssertFails(2, "dropped slot", "as role "+owner+", run `outbox-relay teardown` again")
			f.run("teardown").AssertFails(2, "as role "+owner)

			written := 2
			if kind == "tracked" {
				// An event that comes between the two turns is not given up either.
				written += len(f.insert(1, "order-1"))
				asOwner("teardown").AssertFails(1, "has unsent events (1)", "run the relay")
				relay = f.startStreaming()
				f.assertDeliveredOnce()
				f.awaitSnapshot()
				relay.Stop()
				f.run("teardown").AssertFails(2, "dropped slot")
			}
			asOwner("teardown").AssertPrints(0, "Removed relay")
			f.assertTornDown(written)
		})
	}
}

func TestTeardownAfterTheTableIsDropped(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.start().Stop()
	f.db.Exec("ALTER TABLE outbox RENAME TO renamed")
	f.run("teardown").AssertFails(1, "does not exist", "correct outbox.table")
	f.db.Exec("DROP TABLE renamed")
	f.run("teardown").AssertFails(1, "does not exist", "--force")
	f.mustRun("teardown", "--force")
	f.db.Exec(bed.PlainOutbox)
	f.assertTornDown(0)
}
