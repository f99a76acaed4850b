package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// setupInbox makes a fixture whose database has an installed inbox and no outbox. The consumer's name is f.name.
func setupInbox(t *testing.T) *fixture {
	t.Helper()
	f := setup(t)
	f.db.Exec("DROP TABLE outbox")
	f.config = f.config.With(bed.Config{"name": nil, "inbox.consumer": f.name, "inbox.topics": []string{f.topic}})
	f.binary.MustRun(t, bed.Config{"postgres.url": f.db.URL()}, "init", "--inbox")
	return f
}

// addInbox installs an inbox beside the outbox, and has the config copy the fixture's topic into it.
func (f *fixture) addInbox() {
	f.t.Helper()
	f.config = f.config.With(bed.Config{"inbox.consumer": f.name, "inbox.topics": []string{f.topic}})
	f.mustRun("init", "--inbox")
}

func (f *fixture) startInbox() *bed.Relay {
	f.t.Helper()
	return f.binary.Start(f.t, f.config, "inbox")
}

func eventRecord(topic, id string, key, value []byte) *kgo.Record {
	return &kgo.Record{Topic: topic, Key: key, Value: value, Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(id)}}}
}

// numberedRecords returns the events from one number up to another, over ten keys. An event's number is its payload.
func (f *fixture) numberedRecords(from, to int) (records []*kgo.Record) {
	for n := from; n < to; n++ {
		records = append(records, eventRecord(f.topic, fmt.Sprint("event-", n), fmt.Append(nil, "order-", n%10), fmt.Append(nil, n)))
	}
	return records
}

// awaitOffsetsCommitted waits until the consumer group has nothing left to read.
func (f *fixture) awaitOffsetsCommitted() {
	f.t.Helper()
	bed.Eventually(f.t, "the group's offsets to reach the end", func() bool { return f.committedOffsets() == f.kafka.Count(f.topic) })
}

func (f *fixture) committedOffsets() (sum int64) {
	f.t.Helper()
	// A group that does not exist yet has committed nothing.
	offsets, _ := f.kafka.Admin.FetchOffsets(context.Background(), f.name)
	for _, offset := range offsets[f.topic] {
		sum += max(offset.At, 0)
	}
	return sum
}

// assertCopied checks, once all is read, that the table holds count numbered events: each once, and in order per key.
func (f *fixture) assertCopied(count int) {
	f.t.Helper()
	f.awaitOffsetsCommitted()
	got := bed.Value[string](f.db, `
		SELECT format('%s rows, %s events, %s out of order', count(*), count(DISTINCT event_id), count(*) FILTER (WHERE n <= before))
		FROM (SELECT event_id, n, lag(n) OVER (PARTITION BY key ORDER BY seq) AS before
		      FROM inbox, CAST(convert_from(payload, 'UTF8') AS integer) AS n) AS copied`)
	if want := fmt.Sprintf("%d rows, %[1]d events, 0 out of order", count); got != want {
		f.t.Fatalf("the inbox has %s, want %s", got, want)
	}
}

// goRun runs a program within the relay's module, with the database in DATABASE_URL, and returns its output.
func goRun(t *testing.T, db *bed.DB, program string) string {
	t.Helper()
	cmd := exec.Command("go", "run", bed.WriteFile(t, "main.go", program))
	cmd.Dir, cmd.Env = bed.Root(t), append(os.Environ(), "DATABASE_URL="+db.URL(), "CGO_ENABLED=0")
	return bed.Output(t, cmd)
}
