package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func (f *fixture) assertOrphans(want []string, flags ...string) {
	f.t.Helper()
	listed := f.run(append([]string{"audit", "--orphans"}, flags...)...)
	if got := strings.Fields(listed.Stdout); listed.Code != 0 || !slices.Equal(got, want) {
		f.t.Fatalf("audit --orphans %v: %+v, want %v", flags, listed, want)
	}
}

func TestAuditListsTheEventsThatAFailoverLost(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"plain", "tracked"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
			if kind == "tracked" {
				f.track()
			}
			relay := f.startStreaming()
			aged := f.insert(2, "order-1")
			f.assertDelivered()
			f.insert(2, "order-1", "order-2")
			f.assertDelivered()
			if kind == "tracked" {
				f.awaitSnapshot()
			}
			// Rows that were deleted for their age are no orphans.
			f.db.Exec("DELETE FROM outbox WHERE id::text = ANY ($1)", aged)
			standby := f.db.Server.StartStandby("standby", bed.Settings{"primary_conninfo": ""})

			lost := f.insert(3, "order-1")
			f.assertDelivered()
			relay.Stop()
			f.db.Server.Crash()
			standby.Promote()
			f.db = standby.Open(t, f.db.Name)
			f.config["postgres.url"] = f.db.URL()

			f.run("audit").AssertPrints(0, "in Kafka, but not in the table", lost[0], lost[2], "lost in a failover")
			f.assertOrphans(lost)
		})
	}
}

func TestARowOutsideTheAuditsRangeIsNoOrphan(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	f.insert(1, "order-1")
	f.relayAllAndStop()
	since := time.Now().Format(time.RFC3339Nano)
	f.db.Exec("INSERT INTO outbox (aggregatetype, aggregateid, created_at) VALUES ($1, 'order-1', now() - interval '2 days')", f.name)
	f.insert(1, "order-1")
	f.relayAllAndStop()
	f.assertOrphans(nil, "--since", since)
}

func TestFindLooksWhereKeysStayAfterATopicGrows(t *testing.T) {
	t.Parallel()
	f := setupPolling(t)
	f.track()
	keys := orderKeys(4)
	f.insert(2, keys...)
	f.relayAllAndStop()
	// With the rows gone, only the right partition shows a key's events. A record in its new one ends the search early.
	f.db.Exec("DELETE FROM outbox")
	_, err := f.kafka.Admin.UpdatePartitions(t.Context(), 7, f.topic)
	bed.Must(t, err)
	bed.Eventually(t, "the broker to have the new partitions", func() bool {
		ends, err := kadm.NewClient(f.cluster.Connect(t)).ListEndOffsets(t.Context(), f.topic)
		return err == nil && ends.Error() == nil && len(ends[f.topic]) == 7
	})
	producer := f.cluster.Connect(t, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for _, key := range keys {
		for partition := range int32(4) {
			decoy := &kgo.Record{Topic: f.topic, Partition: 3 + partition, Key: []byte(key), Headers: []kgo.RecordHeader{{Key: "id", Value: []byte("decoy")}}}
			bed.Must(t, producer.ProduceSync(t.Context(), decoy).FirstErr())
		}
		if found := f.mustRun("find", "--key", key, "--topic", f.topic); strings.Count(found, "published") != 2 || strings.Contains(found, "decoy") {
			t.Errorf("find --key %s gives:\n%s", key, found)
		}
	}
}
