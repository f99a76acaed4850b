package bed_test

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestPostgresKeepsRowsThroughCrashAndPromotion(t *testing.T) {
	t.Parallel()
	primary := bed.StartPostgres(t, nil)
	db := primary.NewDatabase(t)
	db.Exec("CREATE TABLE numbers AS SELECT 7 AS n")
	primary.Crash()
	primary.Start()
	standby := primary.StartStandby("standby", nil)
	primary.Stop()
	standby.Promote()
	promoted := standby.Open(t, db.Name)
	if n := bed.Value[int](promoted, "UPDATE numbers SET n = n + 1 RETURNING n"); n != 8 {
		t.Errorf("got %d, want 8", n)
	}
}

func TestLinkFaultsReachOnlyItsClients(t *testing.T) {
	t.Parallel()
	kafka := bed.StartKafka(t, bed.KafkaOptions{Links: 1})
	direct, link := kafka.Client(t), kafka.Link(t)
	if records := direct.Read("missing"); len(records) != 0 {
		t.Fatalf("a missing topic has %d records", len(records))
	}
	direct.CreateTopic("events", 1, nil)
	linked := kafka.Connect(t, kgo.SeedBrokers(link.Addrs...))
	bed.Must(t, linked.ProduceSync(context.Background(), &kgo.Record{Topic: "events", Key: []byte{}}).FirstErr())
	if record := direct.Await("events", 1)[0]; record.Key == nil || record.Value != nil {
		t.Errorf("got key %#v and value %#v, want empty and null", record.Key, record.Value)
	}

	for i, fault := range []func(){link.Freeze, link.DropResponses, link.Cut} {
		fault()
		answer := make(chan error, 1)
		linked.Produce(context.Background(), &kgo.Record{Topic: "events"}, func(_ *kgo.Record, err error) { answer <- err })
		select {
		case <-answer:
			t.Fatalf("fault %d let an answer through", i)
		case <-time.After(200 * time.Millisecond):
		}
		link.Heal()
		bed.Must(t, <-answer)
	}
	if count := len(direct.Read("events")); count != 4 {
		t.Errorf("got %d records, want 4", count)
	}
}
