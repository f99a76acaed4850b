package e2e

import "testing"

// A table that takes another's name shares its trigger function.
func TestTheTriggersOfAFormerOutboxDoNotCount(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.db.Exec(`ALTER TABLE outbox RENAME TO model; CREATE TABLE outbox (LIKE model) PARTITION BY LIST (aggregateid);
		CREATE TABLE former_rest PARTITION OF outbox DEFAULT`)
	f.mustRun("init", "--track")
	f.db.Exec("ALTER TABLE outbox RENAME TO former; ALTER TABLE model RENAME TO outbox")
	f.partition()
	f.start().Stop()

	f.db.Exec("ALTER TABLE former DISABLE TRIGGER USER; ALTER TABLE former_rest DISABLE TRIGGER USER")
	f.insert(2, "order-1")
	relay := f.launch()
	f.assertDeliveredOnce()
	assertNoGap(t, relay)
}
