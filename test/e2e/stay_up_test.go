package e2e

import (
	"net/http"
	"testing"
)

func TestStayUpWaitsWhereRunWouldExit(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec("ALTER TABLE outbox RENAME TO not_yet")
	f.run("run").AssertFails(2)

	relay := f.binary.Launch(t, f.config, "run", "--stay-up")
	relay.WaitMode("stopped", `reason="needs_operator"`)
	if status, body := relay.Get("/healthz"); status != http.StatusOK {
		t.Fatalf("/healthz gave %d %s", status, body)
	}
	f.db.Exec("ALTER TABLE not_yet RENAME TO outbox")
	relay.WaitReady()
	f.insert(3, "order-1")
	f.assertDelivered()

	f.db.Exec("ALTER TABLE outbox RENAME TO gone_again")
	relay.WaitMode("stopped", `reason="needs_operator"`)
	if code := relay.Stop(); code != 0 {
		t.Fatalf("SIGTERM gave exit code %d", code)
	}
}
