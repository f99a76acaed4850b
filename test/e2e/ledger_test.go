package e2e

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The other tests are only as good as assertDelivered, so this one plays the relay, well and badly.
func TestFixtureNoticesBreaches(t *testing.T) {
	t.Parallel()
	f := setup(t)
	ids := f.insert(2, "order-1")
	record := func(id, value string) *kgo.Record {
		return &kgo.Record{Topic: f.topic, Key: []byte("order-1"), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(id)}}}
	}
	first, second := record(ids[0], `{"n": 1}`), record(ids[1], `{"n": 2}`)
	for want, records := range map[string][]*kgo.Record{
		"reordered: id " + ids[0]: {second, first},
		"invented: id unknown":    {first, record("unknown", `{"n": 2}`)},
		"invented: id " + ids[0]:  {record(ids[0], "edited")},
	} {
		if _, err := f.events.check(records); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	f.kafka.Produce(first, second, record(ids[0], `{"n": 1}`))
	if repeats := f.assertDelivered(); repeats != 1 {
		t.Errorf("got %d repeats, want 1", repeats)
	}
}
