package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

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
	f := setupPolling(t)
	f.track()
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
	f.run("find", parked).AssertPrints(0, "parked", "too_large", "max.message.bytes")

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
		f.run(args...).AssertFails(1, "connect to Kafka")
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
	f.awaitParked(1)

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
