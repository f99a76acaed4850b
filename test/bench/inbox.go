package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/inbox"
	"github.com/outbox-relay/outbox-relay/test/bed"
)

const consumer = "bench"

// inboxEvent returns the id and the key of an event. Ids are scattered, as random UUIDs are.
func inboxEvent(n int) (id string, key []byte) {
	sum := sha256.Sum256(fmt.Append(nil, n))
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16]), fmt.Append(nil, "order-", n%usual.keys)
}

// inboxBacklog fills a topic in which every tenth record repeats an earlier one, and counts the distinct events.
func (r *rig) inboxBacklog(records int) (ts *topics, events int) {
	ts, payload := r.newTopics(1, usualPartitions), []byte(usualPayload)
	r.produce(ts, records, func(n int) *kgo.Record {
		if n%10 == 5 {
			n -= 5
		} else {
			events++
		}
		id, key := inboxEvent(n)
		return &kgo.Record{Key: key, Value: payload, Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(id)}}}
	})
	return ts, events
}

func (r *rig) newInbox() *bed.DB {
	db := r.postgres.NewDatabase(r.t)
	r.binary.MustRun(r.t, bed.Config{"postgres.url": db.URL()}, "init", "--inbox")
	db.Exec("CHECKPOINT")
	return db
}

// copyToInbox runs the inbox command. Like its yardsticks, it counts the events that it stores and not the repeats.
func (r *rig) copyToInbox(ts *topics, events int) drained {
	db := r.newInbox()
	process := r.binary.Launch(r.t, bed.Config{
		"postgres.url": db.URL(), "kafka.brokers": r.kafka.Addrs(), "inbox.consumer": consumer, "inbox.topics": ts.names,
	}, "inbox")
	outcome := r.watch(process.Process, events, ts.pause(), func() int { return bed.Value[int](db, "SELECT coalesce(max(seq), 0) FROM inbox") })
	process.WaitMetric("inbox_duplicates_dropped_total", bed.Is(float64(ts.count()-events)))
	db.Await("SELECT count(*) = $1 FROM inbox", events)
	return outcome
}

// transactionPerEvent is the rate of a consumer that claims and stores each event in a transaction of its own.
func (r *rig) transactionPerEvent(ts *topics, events int) float64 {
	marks := inbox.Pgx(r.connect(r.newInbox().URL()), consumer)
	source := r.kafka.Connect(r.t, kgo.ConsumeTopics(ts.names...))
	store := func(count int) {
		for count > 0 {
			fetches := source.PollRecords(ctx, 1)
			bed.Must(r.t, fetches.Err())
			record := fetches.Records()[0]
			id := bed.Header(record, "id")
			handled, err := marks.Handle(ctx, inbox.Event{Topic: record.Topic, ID: id}, func(ctx context.Context, tx pgx.Tx) error {
				_, err := tx.Exec(ctx, "INSERT INTO inbox (consumer, topic, event_id, key, payload, headers) VALUES ($1, $2, $3, $4, $5, $6)",
					consumer, record.Topic, id, record.Key, record.Value, headersJSON(id))
				return err
			})
			bed.Must(r.t, err)
			if handled {
				count--
			}
		}
	}
	store(events / 4)
	return rate(events-events/4, func() { store(events - events/4) })
}

func headersJSON(id string) string { return `{"id": "` + id + `"}` }

// bulkInsert is the rate at which COPY stores the same rows and marks. Only the time in Postgres counts.
func (r *rig) bulkInsert(topic string, events int) float64 {
	const perTransaction = 10_000
	conn, payload := r.connect(r.newInbox().URL()), []byte(usualPayload)
	var spent time.Duration
	counted := 0
	for from := 0; from < events; from += perTransaction {
		var rows, marks [][]any
		for n := from; n < min(from+perTransaction, events); n++ {
			id, key := inboxEvent(n)
			row := []any{consumer, topic, id, key, payload, headersJSON(id)}
			rows, marks = append(rows, row), append(marks, row[:3])
		}
		columns, start := []string{"consumer", "topic", "event_id", "key", "payload", "headers"}, time.Now()
		bed.Must(r.t, pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			_, err := tx.CopyFrom(ctx, pgx.Identifier{"outbox_relay_inbox", "marks"}, columns[:3], pgx.CopyFromRows(marks))
			if err == nil {
				_, err = tx.CopyFrom(ctx, pgx.Identifier{"inbox"}, columns, pgx.CopyFromRows(rows))
			}
			return err
		}))
		if from+len(rows) > events/4 {
			spent, counted = spent+time.Since(start), counted+len(rows)
		}
	}
	return float64(counted) / spent.Seconds()
}

func measureInbox(r *rig, _ *outbox) []figure {
	ts, events := r.inboxBacklog(r.scaled(1_000_000))
	ours := within(r, func(r *rig) drained { return r.copyToInbox(ts, events) })
	singly := within(r, func(r *rig) float64 { return r.transactionPerEvent(ts, max(events/100, 1)) })
	return append([]figure{{eventsPerSecond, ours.perSecond, "a transaction per event", singly, atLeast(10)}},
		ours.beside("COPY with no Kafka", r.bulkInsert(ts.names[0], events), atLeast(0.5))...)
}

func inboxRows(r *rig, rows int) drained { return r.copyToInbox(r.inboxBacklog(r.scaled(rows))) }
