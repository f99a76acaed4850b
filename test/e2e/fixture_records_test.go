package e2e

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func showBytes(value []byte) string {
	if value == nil {
		return "null"
	}
	return fmt.Sprintf("%#q", value)
}

func summarise(record *kgo.Record) string {
	summary := showBytes(record.Key) + " " + showBytes(record.Value)
	for _, header := range record.Headers {
		summary += " " + header.Key + "=" + showBytes(header.Value)
	}
	return summary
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
