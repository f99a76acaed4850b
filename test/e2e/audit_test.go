package e2e

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

type auditReport struct {
	Events, Repeated int
	Counts           map[string]int
	Notes            []string
}

// assertAudit checks the exit code and the counts that are not zero, and returns the notes.
func (f *fixture) assertAudit(code int, want map[string]int, flags ...string) string {
	f.t.Helper()
	report, gotCode := reportOf[auditReport](f, append([]string{"audit"}, flags...)...)
	report.Counts["repeated"] = report.Repeated
	maps.DeleteFunc(report.Counts, func(_ string, count int) bool { return count == 0 })
	if gotCode != code || !maps.Equal(report.Counts, want) {
		f.t.Fatalf("audit %v: exit %d with %v, want %d with %v; notes: %q", flags, gotCode, report.Counts, code, want, report.Notes)
	}
	return strings.Join(report.Notes, "\n")
}

// trimTopic deletes all that the topic holds, as retention would.
func (f *fixture) trimTopic() {
	f.t.Helper()
	ends, err := f.kafka.Admin.ListEndOffsets(context.Background(), f.topic)
	bed.Must(f.t, err)
	deleted, err := f.kafka.Admin.DeleteRecords(context.Background(), ends.Offsets())
	bed.Must(f.t, err)
	bed.Must(f.t, deleted.Error())
}

func TestAuditGivesEachEventItsVerdict(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.insert(10, "order-1", "order-2", "order-3")
	f.insertOversized("patient-1")
	f.insert(1, "patient-1")
	discarded := f.insertOversized("patient-2")
	f.relayAllAndStop()
	f.mustRun("parked", "discard", discarded, "--note", "a scan")
	f.assertAudit(0, map[string]int{"published": 30, "parked": 2, "discarded": 1})

	var ids []string
	records := f.divert(func() { ids = f.insert(6, "order-7") })
	for _, i := range []int{0, 2, 1, 3, 0} {
		f.kafka.Produce(records[ids[i]])
	}
	f.insert(4, "order-1")
	want := map[string]int{"published": 33, "out_of_order": 1, "missing": 2, "repeated": 1, "waiting": 4, "parked": 2, "discarded": 1}
	f.assertAudit(1, want)
	f.assertAudit(0, map[string]int{}, "--until", "1h")

	listed := f.run("audit", "--ids")
	if got := strings.Fields(listed.Stdout); listed.Code != 1 || !slices.Equal(got, []string{ids[1], ids[4], ids[5]}) {
		t.Fatalf("audit --ids: %+v, of %v", listed, ids)
	}
	assertMentions(t, listed.Stderr, "Events in public.outbox since", "out of order  "+ids[1], "2 copies")
	f.mustRun("replay", "--ids-file", bed.WriteFile(t, "ids", listed.Stdout))
	delete(want, "missing")
	want["published"], want["repeated"] = 35, 2
	f.assertAudit(1, want)
}

func TestAuditTellsRetentionFromLoss(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.insert(3, "order-7")
	f.relayAllAndStop()
	f.trimTopic()
	f.insert(1, "order-7")
	f.relayAllAndStop()
	// A week's retention does not account for the deletion.
	f.assertAudit(0, map[string]int{"published": 1, "unknown": 3})

	f.kafka.SetTopic(f.topic, "retention.bytes", "1000000")
	f.divert(func() { f.insert(2, "order-7") })
	f.assertAudit(1, map[string]int{"published": 1, "expired": 3, "missing": 2})
}

func TestAuditTellsCompactionFromLoss(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.kafka.SetTopic(f.topic, "cleanup.policy", "compact")
	var kept, lost []string
	records := f.divert(func() {
		kept, lost = f.insert(3, "order-1"), f.insert(2, "order-2")
		f.insert(1, "order-3")
		f.db.Exec("INSERT INTO outbox (aggregatetype, aggregateid) VALUES ($1, 'order-3')", f.name)
	})
	// What a cleaner leaves: order-1's last event, and nothing of order-3, which ends in a tombstone.
	f.kafka.Produce(records[kept[2]], records[lost[0]])
	assertMentions(t, f.assertAudit(1, map[string]int{"published": 2, "compacted": 4, "missing": 1}), "is compacted")
}

func TestAuditCountsOnlyCommittedRecords(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.config["kafka.delivery"] = "exactly-once"
	f.insert(5, "order-1", "order-2")
	f.relayAllAndStop()
	f.assertAudit(0, map[string]int{"published": 10})

	ctx, producer := context.Background(), f.cluster.Connect(t, kgo.TransactionalID(f.name+"-other"), kgo.TransactionTimeout(5*time.Minute))
	records := f.divert(func() { f.insert(1, "order-1") })
	bed.Must(t, producer.BeginTransaction())
	bed.Must(t, producer.ProduceSync(ctx, slices.Collect(maps.Values(records))...).FirstErr())
	assertMentions(t, f.assertAudit(0, map[string]int{"published": 10, "waiting": 1}), "open Kafka transaction")
	bed.Must(t, producer.EndTransaction(ctx, kgo.TryAbort))
	f.assertAudit(1, map[string]int{"published": 10, "missing": 1})
}

func TestAuditOfAPlainTable(t *testing.T) {
	t.Parallel()
	f := setup(t)
	relay := f.start()
	f.insert(5, "order-1", "order-2")
	f.assertDelivered()
	assertMentions(t, f.assertAudit(0, map[string]int{"published": 10}), "cannot be audited", "order was not checked", "all of it was compared")
	f.run("audit", "--since", "1h").AssertFails(2, "does not hold its rows' times")

	relay.Stop()
	f.insert(2, "order-1")
	assertMentions(t, f.assertAudit(0, map[string]int{"published": 10, "waiting": 2}), "cannot tell waiting events from lost ones")

	f.config["outbox.topic"] = bed.Name("elsewhere")
	f.start()
	delete(f.config, "outbox.topic")
	f.awaitAcknowledged()
	f.awaitState("ok")
	f.assertAudit(1, map[string]int{"published": 10, "missing": 2})
}
