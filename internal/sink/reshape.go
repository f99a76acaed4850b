package sink

import (
	"fmt"
	"slices"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
)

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
		if s.options.transactions != nil {
			return fmt.Errorf("the Kafka transaction cannot go on: topic %s has changed", t.name)
		}
		// The new lanes start at sequence 0.
		s.producer = nil
	}
	queues := s.empty(append(t.lanes, t.unplaced))
	t.lanes, t.keyed, t.placing = nil, keyed, count > 0
	t.growTo(count)
	if t.placing {
		t.refusedSince = time.Time{}
	}
	for entry, record := range batch.Drain(t.name, queues) {
		if !s.divert(record, entry.Ordinal, entry.Committed) {
			s.place(t, record, entry.Ordinal, entry.Committed)
		}
	}
	return nil
}

func (t *topic) growTo(count int) {
	for i := len(t.lanes); i < count; i++ {
		t.lanes = append(t.lanes, &lane{topic: t, partition: int32(i)})
	}
}

// empty takes the batches out of the lanes.
func (s *Sink) empty(lanes []*lane) [][]*batch.Batch {
	queues := make([][]*batch.Batch, len(lanes))
	for i, l := range lanes {
		for len(l.batches) > 0 {
			queues[i] = append(queues[i], s.takeFirst(l))
		}
	}
	return queues
}
