package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// interrupt kills a relay that cannot reach Kafka, once its checkpoint meets the condition.
func (f *fixture) interrupt(condition string) {
	f.t.Helper()
	link := f.kafkaLink()
	link.Cut()
	relay := f.launch()
	f.db.Await("SELECT " + condition + " FROM outbox_relay.checkpoint")
	relay.Kill()
	link.Heal()
}

func TestATableThatIsReplacedAndPutBackLosesNothing(t *testing.T) {
	t.Parallel()
	for name, where := range map[string]string{"scan": "", "backfill": "seq > 0"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			f.track()
			f.config["source.backfill_where"] = where
			f.insert(3, "order-1", "order-2")
			f.interrupt("scan_to IS NOT NULL")
			migration := f.db.Begin()
			_, err := migration.Exec(t.Context(), "ALTER TABLE outbox RENAME TO former; CREATE TABLE outbox (LIKE former INCLUDING ALL)")
			bed.Must(t, err)
			relay := f.launch()
			f.commitOnceRead(migration)
			relay.WaitLog("stopped at a gap")
			relay.Stop()

			f.db.Exec("DROP TABLE outbox; ALTER TABLE former RENAME TO outbox")
			f.assertSQLRefused("DELETE FROM outbox", "unsent row")
			f.launch()
			f.assertDeliveredOnce()
		})
	}
}
