package e2e

import (
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func (f *fixture) awaitWaitingFor(what string) {
	f.t.Helper()
	bed.Eventually(f.t, "status to say that the relay waits for "+what, func() bool {
		_, waiting, found := strings.Cut(f.mustRun("status"), "is waiting for ")
		return found && strings.Contains(waiting, what)
	})
}

func TestStatusSaysThatTheRelayWaitsForKafka(t *testing.T) {
	t.Parallel()
	f := setup(t)
	link := f.kafkaLink()
	relay := f.start()
	link.Cut()
	f.insert(1, "order-1")
	f.db.Await("SELECT to_jsonb(c) ->> 'waiting_for' <> '' FROM outbox_relay.checkpoint c")
	relay.WaitMetric("kafka_errors_total", bed.AtLeast(1))
	f.awaitWaitingFor("Kafka, which does not answer")
	_, page := relay.Get("/")
	assertMentions(t, page, "is waiting for")
	f.assertDiagnosis(1, "warn relay: is waiting for")
	link.Heal()
	f.assertDelivered()
	f.db.Await("SELECT waiting_for = '' FROM outbox_relay.checkpoint")
}

func TestStatusSaysThatTheRelayWaitsForALock(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.start()
	migration := f.beginRewrite()
	f.db.Exec("SELECT pg_current_xact_id()")
	f.db.Await("SELECT waiting_for <> '' FROM outbox_relay.checkpoint")
	f.awaitWaitingFor("table public.outbox")
	bed.Must(t, migration.Commit(t.Context()))
	f.db.Await("SELECT waiting_for = '' FROM outbox_relay.checkpoint")
}

func TestRowsCommittedWhileTheFirstSlotWaitsAreOwed(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	f.config["source.backfill"] = "none"
	slow := f.db.Begin()
	savepoint, err := slow.Begin(t.Context())
	bed.Must(t, err)
	f.insertIn(savepoint, 1, "order-2")
	f.forget(f.insert(3, "order-1")...)
	relay := f.launch()
	relay.WaitLog("creating the slot waits")
	for range 5 {
		f.insert(1, "order-1")
	}
	bed.Must(t, slow.Commit(t.Context()))
	relay.WaitMode("wal")
	f.insert(1, "order-1")
	f.assertDeliveredOnce()
	relay.WaitLog("left out", "rows=3")
}
