package e2e

import (
	"context"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func (f *fixture) growTopic(partitions int) {
	f.t.Helper()
	responses, err := f.kafka.Admin.UpdatePartitions(context.Background(), partitions, f.topic)
	bed.Must(f.t, err)
	bed.Must(f.t, responses[f.topic].Err)
	bed.Eventually(f.t, "the new partitions", func() bool {
		ends, err := f.kafka.Admin.ListEndOffsets(context.Background(), f.topic)
		return err == nil && ends.Error() == nil && len(ends[f.topic]) == partitions
	})
}

// recreateTopic stops expecting the events that were in it.
func (f *fixture) recreateTopic(partitions int) {
	f.t.Helper()
	_, err := f.kafka.Admin.DeleteTopic(context.Background(), f.topic)
	bed.Must(f.t, err)
	f.kafka.CreateTopic(f.topic, partitions, nil)
	f.events = newLedger()
}

// partitionsInUse counts the partitions that have records.
func (f *fixture) partitionsInUse() int {
	used := map[int32]bool{}
	for _, record := range f.kafka.Read(f.topic) {
		used[record.Partition] = true
	}
	return len(used)
}

func TestKeysStayInPlaceUntilRepartition(t *testing.T) {
	t.Parallel()
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			t.Parallel()
			f := setupPolling(t)
			f.track()
			f.config["kafka.delivery"] = delivery
			keys := orderKeys(60)
			f.insert(1, keys...)
			f.relayAllAndStop()
			f.growTopic(4)
			relay := f.start()
			f.insert(1, keys...)
			// The ledger counts a key in a second partition as reordered.
			f.assertDeliveredOnce()

			f.growTopic(6)
			relay.WaitMetric("unused_partitions", bed.Is(3))
			id := f.insert(1, keys...)[0]
			f.assertDeliveredOnce()
			f.awaitSnapshot()
			f.mustRun("replay", "--all")
			f.assertDelivered()
			assertMentions(t, f.mustRun("find", id), "published")
			assertMentions(t, f.run("status").Stdout, "repartition "+f.topic)
			assertMentions(t, f.run("doctor").Stdout, "repartition "+f.topic)

			f.run("repartition", f.topic+".typo").AssertFails(1, "has not written to a topic")
			assertMentions(t, f.mustRun("repartition", f.topic), "have moved from 3 to 6")
			relay.WaitMetric("unused_partitions", bed.Is(0))
			f.insert(1, keys...)
			if got := len(f.kafka.Await(f.topic, 7*60)); got != 7*60 || f.partitionsInUse() != 6 {
				t.Errorf("%d records are in %d partitions", got, f.partitionsInUse())
			}
		})
	}
}

func TestRepartitionWithNoRelayHoldsForTheNext(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.insert(1, "order-1")
	f.relayAllAndStop()
	f.growTopic(6)
	assertMentions(t, f.mustRun("repartition", f.topic), "will move from 3 to 6")
	f.insert(1, orderKeys(60)...)
	f.relayAllAndStop()
	if used := f.partitionsInUse(); used != 6 {
		t.Errorf("%d partitions are in use", used)
	}
}

func TestATopicThatIsMadeAnewIsALoss(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.insert(1, orderKeys(60)...)
	f.relayAllAndStop()

	f.recreateTopic(6)
	relay := f.start()
	relay.WaitMetric("forgotten_writes_total", bed.Is(1))
	f.insert(1, orderKeys(60)...)
	f.assertDeliveredOnce()
	if used := f.partitionsInUse(); used != 6 {
		t.Errorf("%d partitions of the new topic are in use", used)
	}

	f.recreateTopic(2)
	f.insert(1, orderKeys(60)...)
	f.assertDeliveredOnce()
	relay.WaitMetric("forgotten_writes_total", bed.AtLeast(2))
}
