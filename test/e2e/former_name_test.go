package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestTeardownOfAFormerNameKeepsTheSlot(t *testing.T) {
	t.Parallel()
	f := setupReleased(t)
	f.start().Stop()
	f.awaitSlotFree()
	former := f.config
	f.config = f.config.With(bed.Config{"name": f.name + "_new", "postgres.slot": f.name, "postgres.publication": f.name})
	relay := f.start()
	f.insert(1, "order-1")
	f.awaitAcknowledged()
	relay.Stop()
	f.upgrade()
	f.start().Stop()
	f.awaitSlotFree()
	f.insertFleeting(2, "order-1")
	f.binary.Run(t, former, "teardown").AssertFails(1, "has taken over slot")
	f.binary.Run(t, former, "teardown", "--force").AssertPrints(0, "Slot "+f.name+" stays")
	relay = f.start()
	f.assertDeliveredOnce()
	assertNoGap(t, relay)
}

func TestAPollingRelayKeepsItsNameWhileRowsAreUnsent(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.config["source.backfill"] = "none"
	f.start().Stop()
	f.insert(3, "order-1")
	renamed := f.config.With(bed.Config{"name": f.name + "_new", "postgres.slot": f.name})
	f.binary.Run(t, renamed, "run").AssertFails(2, "unsent rows", "keep the name "+f.name)
	f.binary.Start(t, renamed.With(bed.Config{"name": f.name + "_second", "postgres.slot": f.name + "_second"}), "run").Stop()
	f.config = renamed.With(bed.Config{"source.backfill": "all"})
	f.start()
	f.assertDeliveredOnce()
}
