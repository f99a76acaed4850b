package sink

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// queued is a record taken back out of its batch.
type queued struct {
	record    event.Record
	ordinal   uint64
	committed int64
}

// reshape gives a topic count lanes, none if it is gone, and places all its queued records afresh, in order.
// While a batch is in flight it only stops the topic, and the next refresh tries again.
func (s *Sink) reshape(t *topic, count, keyed int) error {
	t.placing = false
	if slices.ContainsFunc(t.lanes, func(l *lane) bool { return l.inFlight }) {
		t.gone = nil
		s.markStale(t)
		return nil
	}
	if len(t.lanes) > 0 {
		if s.options.Transactions != nil {
			return fmt.Errorf("the Kafka transaction cannot go on: topic %s has changed", t.name)
		}
		// The new lanes start at sequence 0.
		s.producer = nil
	}
	records := s.drain(append(t.lanes, t.unplaced))
	t.lanes, t.keyed, t.placing = nil, keyed, count > 0
	t.growTo(count)
	if t.placing {
		t.refusedSince = time.Time{}
	}
	for i := range records {
		if r := &records[i]; !s.divert(&r.record, r.ordinal, r.committed) {
			s.place(t, &r.record, r.ordinal, r.committed)
		}
	}
	return nil
}

func (t *topic) growTo(count int) {
	for i := len(t.lanes); i < count; i++ {
		t.lanes = append(t.lanes, &lane{topic: t, partition: int32(i)})
	}
}

func (s *Sink) drain(lanes []*lane) []queued {
	var records []queued
	for _, l := range lanes {
		for len(l.batches) > 0 {
			for entry, record := range l.batches[0].Records(l.topic.name) {
				records = append(records, queued{record.Clone(), entry.Ordinal, entry.Committed})
			}
			s.replaceFirst(l)
		}
	}
	slices.SortFunc(records, func(a, b queued) int { return cmp.Compare(a.ordinal, b.ordinal) })
	return records
}
