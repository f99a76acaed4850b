package e2e

import (
	"context"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// numbered is the nth event of a key, from 1. Its payload is {"n": n}.
type numbered struct {
	key string
	n   int
}

// ledger remembers the events that a fixture has written.
type ledger struct {
	mu   sync.Mutex
	byID map[string]numbered
	last map[string]int
}

// insert commits count events for each key in one transaction, and returns their ids.
// Goroutines may call it at once for different keys.
func (f *fixture) insert(count int, keys ...string) []string {
	f.t.Helper()
	tx := f.db.Begin()
	ids := f.insertIn(tx, count, keys...)
	bed.Must(f.t, tx.Commit(context.Background()))
	return ids
}

// insertIn is insert in a transaction that the caller must commit.
func (f *fixture) insertIn(tx pgx.Tx, count int, keys ...string) []string {
	f.t.Helper()
	rowKeys, numbers := f.events.take(count, keys)
	rows, _ := tx.Query(context.Background(), `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT $1::text, key, 'Numbered', jsonb_build_object('n', n) FROM unnest($2::text[], $3::int[]) AS events (key, n)
		RETURNING id::text`, f.name, rowKeys, numbers)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
	bed.Must(f.t, err)
	f.events.mu.Lock()
	defer f.events.mu.Unlock()
	for i, id := range ids {
		f.events.byID[id] = numbered{rowKeys[i], numbers[i]}
	}
	return ids
}

// take hands out the next count numbers of each key, with the keys interleaved.
func (l *ledger) take(count int, keys []string) (rowKeys []string, numbers []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byID == nil {
		l.byID, l.last = map[string]numbered{}, map[string]int{}
	}
	for range count {
		for _, key := range keys {
			l.last[key]++
			rowKeys, numbers = append(rowKeys, key), append(numbers, l.last[key])
		}
	}
	return rowKeys, numbers
}

// forget stops expecting events, such as ones rolled back, discarded or knowingly lost.
// If one arrives after all, it counts as invented.
func (f *fixture) forget(ids ...string) {
	f.events.mu.Lock()
	defer f.events.mu.Unlock()
	for _, id := range ids {
		delete(f.events.byID, id)
	}
}

// assertDelivered waits until every inserted event is in the topic, and checks that nothing else
// is and that first copies are in order per key. It returns how many records were repeats.
func (f *fixture) assertDelivered() (repeats int) {
	f.t.Helper()
	f.events.mu.Lock()
	defer f.events.mu.Unlock()
	var broken error
	records := f.kafka.AwaitFunc(f.topic, func(records []*kgo.Record) error {
		var arrived int
		if arrived, broken = f.events.check(records); broken == nil && arrived < len(f.events.byID) {
			return fmt.Errorf("%d of %d events have arrived", arrived, len(f.events.byID))
		}
		return nil
	})
	bed.Must(f.t, broken)
	return len(records) - len(f.events.byID)
}

// assertDeliveredOnce is assertDelivered with no repeat allowed.
func (f *fixture) assertDeliveredOnce() {
	f.t.Helper()
	if repeats := f.assertDelivered(); repeats != 0 {
		f.t.Fatalf("%d records are repeats", repeats)
	}
}

// check counts the distinct events among records, or returns the first breach of the promise.
func (l *ledger) check(records []*kgo.Record) (arrived int, err error) {
	seen, last, partitions := map[string]bool{}, map[string]int{}, map[string]int32{}
	for _, record := range records {
		id := bed.Header(record, "id")
		event, known := l.byID[id]
		if !known || string(record.Key) != event.key || string(record.Value) != fmt.Sprintf(`{"n": %d}`, event.n) {
			return 0, fmt.Errorf("invented: id %q, key %q, value %.100q", id, record.Key, record.Value)
		}
		if seen[id] {
			continue
		}
		if partition, placed := partitions[event.key]; placed && partition != record.Partition {
			return 0, fmt.Errorf("key %q is in partitions %d and %d", event.key, partition, record.Partition)
		}
		if event.n < last[event.key] {
			return 0, fmt.Errorf("out of order: event %d of key %q came after event %d", event.n, event.key, last[event.key])
		}
		seen[id], last[event.key], partitions[event.key] = true, event.n, record.Partition
	}
	return len(seen), nil
}
