package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestDoctorNamesARelayThatHoldsTheTableBack(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	other := f.config.With(bed.Config{"name": f.name + "_other", "outbox.topic": f.topic + ".other"})
	f.binary.Start(t, other, "run").Stop()
	f.start()
	// An idle relay writes nothing, so an old checkpoint is no sign by itself.
	f.db.Exec("UPDATE outbox_relay.checkpoint SET updated_at = now() - interval '2 days' WHERE name <> $1", f.name)
	f.insert(1, "order-1")
	f.assertDiagnosis(0, "ok other_relays: ")

	f.db.Exec("UPDATE outbox SET created_at = now() - interval '2 hours'")
	f.assertDiagnosis(0, "warn other_relays: relay "+f.name+"_other", "warn other_relays: teardown")
}
