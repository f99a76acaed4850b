package e2e

import (
	"crypto/md5"
	"fmt"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// ledger remembers the events that a fixture has written. The nth event of a key has the payload {"n": n}.
type ledger struct {
	mu     sync.Mutex
	byID   map[string]bed.Event
	places bed.Ledger
	last   map[string]int
}

func newLedger() *ledger {
	return &ledger{byID: map[string]bed.Event{}, places: bed.Ledger{}, last: map[string]int{}}
}

// take hands out the next count numbers of each key, with the keys interleaved.
func (l *ledger) take(count int, keys []string) (rowKeys []string, numbers []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range count {
		for _, key := range keys {
			l.last[key]++
			rowKeys, numbers = append(rowKeys, key), append(numbers, l.last[key])
		}
	}
	return rowKeys, numbers
}

func (l *ledger) expect(id, key string, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	event := bed.Event{ID: id, Key: key, Digest: md5.Sum(fmt.Appendf(nil, `{"n": %d}`, n))}
	l.byID[id], l.places[event] = event, n
}

// check compares records with the ledger. An event that has yet to arrive is counted as lost, and is no error.
func (l *ledger) check(records []*kgo.Record) (bed.Counts, error) {
	checker := bed.NewChecker(l.places)
	for _, record := range records {
		checker.Arrive(bed.Event{ID: bed.Header(record, "id"), Key: string(record.Key), Digest: md5.Sum(record.Value)}, record.Partition)
	}
	counts := checker.Finish()
	if counts.Invented+counts.Reordered > 0 {
		return counts, fmt.Errorf("%s\n%s", counts, strings.Join(checker.Examples, "\n"))
	}
	return counts, nil
}

// forget stops expecting events, such as ones rolled back, discarded or knowingly lost.
// If one arrives after all, it counts as invented.
func (f *fixture) forget(ids ...string) {
	f.events.mu.Lock()
	defer f.events.mu.Unlock()
	for _, id := range ids {
		delete(f.events.places, f.events.byID[id])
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
	var counts bed.Counts
	f.kafka.AwaitFunc(f.topic, func(records []*kgo.Record) error {
		if counts, broken = f.events.check(records); broken == nil && counts.Lost > 0 {
			return fmt.Errorf("%d of %d events have not arrived", counts.Lost, counts.Committed)
		}
		return nil
	})
	bed.Must(f.t, broken)
	return counts.Repeated
}

// assertDeliveredOnce is assertDelivered with no repeat allowed.
func (f *fixture) assertDeliveredOnce() {
	f.t.Helper()
	if repeats := f.assertDelivered(); repeats != 0 {
		f.t.Fatalf("%d records are repeats", repeats)
	}
}
