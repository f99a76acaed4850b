package e2e

import "testing"

func TestTeardownDoesNotTakeRemovedRowsForSent(t *testing.T) {
	t.Parallel()
	for objection, c := range map[string]struct{ table, remove func(*fixture) }{
		"unsent rows have left the table (2 from": {(*fixture).partition, func(f *fixture) { f.db.Exec("DROP TABLE early") }},
		"has lost its tracking":                   {(*fixture).track, func(f *fixture) { f.deleteUnguarded("outbox") }},
	} {
		t.Run(objection, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			c.table(f)
			f.start().Stop()
			f.insert(2, "order-1")
			c.remove(f)
			f.run("teardown").AssertFails(1, objection)
			f.mustRun("teardown", "--force")
			f.assertTornDown(0)
		})
	}
}
