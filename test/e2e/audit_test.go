package e2e

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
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

// awaitAllConfirmed waits until the checkpoint vouches for every row of a tracked table.
func (f *fixture) awaitAllConfirmed() {
	f.t.Helper()
	f.db.Await("SELECT bool_and(pg_visible_in_snapshot(txid::text::xid8, snapshot)) FROM outbox, outbox_relay.checkpoint")
}

// relayAllAndStop runs a relay until it has confirmed every row of a tracked table.
func (f *fixture) relayAllAndStop() {
	f.t.Helper()
	relay := f.start()
	f.awaitAllConfirmed()
	relay.Stop()
}

// divert has the relay confirm what write commits without the topic getting it, as if Kafka had lost it.
// It returns the records, addressed to the topic.
func (f *fixture) divert(write func()) map[string]*kgo.Record {
	f.t.Helper()
	elsewhere := bed.Name("elsewhere")
	f.config["outbox.topic"] = elsewhere
	write()
	f.relayAllAndStop()
	delete(f.config, "outbox.topic")
	records := map[string]*kgo.Record{}
	for _, r := range f.kafka.Read(elsewhere) {
		records[bed.Header(r, "id")] = &kgo.Record{Topic: f.topic, Key: r.Key, Value: r.Value, Headers: r.Headers}
	}
	return records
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

func setupPolled(t *testing.T) *fixture {
	t.Helper()
	f := setup(t)
	f.config["source.mode"] = "poll"
	f.track()
	return f
}

func TestAuditGivesEachEventItsVerdict(t *testing.T) {
	t.Parallel()
	f := setupPolled(t)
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
	f := setupPolled(t)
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
	f := setupPolled(t)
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
	f := setupPolled(t)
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
	if result := f.run("audit", "--since", "1h"); result.Code != 2 || !strings.Contains(result.Stderr, "does not hold its rows' times") {
		t.Errorf("a range on a table without times: %+v", result)
	}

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

type foundEvent struct {
	ID, State, Topic, Reason, Detail string
	Partition                        int32
	Offset                           int64
	InTable                          bool `json:"in_table"`
	Group                            *struct{ Read bool }
}

// assertFinds checks the states of the events that find gives, and returns them.
func (f *fixture) assertFinds(states string, args ...string) []foundEvent {
	f.t.Helper()
	found, code := reportOf[struct{ Events []foundEvent }](f, append([]string{"find"}, args...)...)
	var got []string
	for _, e := range found.Events {
		got = append(got, e.State)
	}
	if fails := states == "" || strings.Contains(states, "missing"); strings.Join(got, " ") != states || fails != (code == 1) {
		f.t.Fatalf("find %v: exit %d with %+v, want %s", args, code, found.Events, states)
	}
	return found.Events
}

func (f *fixture) recordOf(id string) *kgo.Record {
	f.t.Helper()
	records := f.kafka.Read(f.topic)
	return records[slices.IndexFunc(records, func(r *kgo.Record) bool { return bed.Header(r, "id") == id })]
}

func TestFindFollowsAnEvent(t *testing.T) {
	t.Parallel()
	f := setupPolled(t)
	f.insert(3, "order-1", "order-2")
	ids := f.insert(2, "order-7")
	f.assertFinds("waiting", ids[0])

	parked := f.insertOversized("order-7")
	f.insert(1, "order-7")
	f.relayAllAndStop()
	record := f.recordOf(ids[1])
	if e := f.assertFinds("published", strings.ToUpper(ids[1]))[0]; e.Topic != f.topic || e.Partition != record.Partition || e.Offset != record.Offset {
		t.Errorf("found %+v, but the record is at %d/%d", e, record.Partition, record.Offset)
	}
	assertMentions(t, f.mustRun("find", parked), "parked", "too_large", "max.message.bytes")

	var offsets kadm.Offsets
	offsets.AddOffset(f.topic, record.Partition, record.Offset, -1)
	bed.Must(t, f.kafka.Admin.CommitAllOffsets(context.Background(), f.name, offsets))
	events := f.assertFinds("published published parked parked", "--key", "order-7", "--group", f.name, "--topic", f.topic)
	if !events[0].Group.Read || events[1].Group.Read || events[3].Reason != "behind_parked" {
		t.Errorf("the group has read just the first of %+v", events)
	}

	// Once the topic has grown, the key's hash points to another partition.
	_, err := f.kafka.Admin.UpdatePartitions(context.Background(), 50, f.topic)
	bed.Must(t, err)
	f.assertFinds("published", ids[1])

	f.assertFinds("", "00000000-0000-0000-0000-000000000000", "--topic", f.topic)
	var lost []string
	f.divert(func() { lost = f.insert(1, "order-1") })
	f.assertFinds("missing", lost[0])

	f.config["kafka.brokers"] = []string{bed.FreeAddr(t)}
	f.assertFinds("parked", parked)
	f.assertFinds("waiting", f.insert(1, "order-1")[0])
	for _, args := range [][]string{{"find", ids[0]}, {"audit"}} {
		if result := f.run(args...); result.Code != 1 || !strings.Contains(result.Stderr, "connect to Kafka") {
			t.Errorf("%v while Kafka is down: %+v", args, result)
		}
	}
	for _, args := range [][]string{{"find"}, {"find", "order-7"}, {"find", "--key", "a", "--topic", "no such"}} {
		if result := f.run(args...); result.Code != 2 || strings.Count(result.Stderr, "\n") != 1 {
			t.Errorf("%v: %+v", args, result)
		}
	}
}

func TestFindsEventsThatTheTableNoLongerHolds(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["outbox.topic"] = f.topic + ".{type}"
	f.topic += ".Numbered"
	f.kafka.CreateTopic(f.topic, 3, nil)
	f.kafka.CreateTopic(strings.Replace(f.topic, "Numbered", "Scanned", 1), 1, nil)
	f.start()
	ids, parked := f.insert(3, "o'brien"), f.insertOversized("patient-1")
	f.db.Exec("DELETE FROM outbox")
	f.assertDelivered()
	f.db.Await("SELECT count(*) = 1 FROM outbox_relay.parked")

	if e := f.assertFinds("published", ids[1])[0]; e.InTable || e.Offset != 1 {
		t.Errorf("found %+v", e)
	}
	if events := f.assertFinds("published published", "--key", "o'brien", "--limit", "2"); events[1].ID != ids[2] {
		t.Errorf("the latest two are not %+v", events)
	}
	f.assertFinds("parked", parked)

	// A record of the key in another partition shows that only the key's own is read.
	stranger := &kgo.Record{
		Topic: f.topic, Partition: (f.recordOf(ids[0]).Partition + 1) % 3, Key: []byte("o'brien"),
		Headers: []kgo.RecordHeader{{Key: "id", Value: []byte("stranger")}},
	}
	bed.Must(t, f.cluster.Connect(t, kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(context.Background(), stranger).FirstErr())
	f.assertFinds("published published published", "--key", "o'brien")
}
