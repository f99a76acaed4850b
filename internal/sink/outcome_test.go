package sink

import (
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
)

// lossCounter is the part of Topics that an answer to a produce request uses.
type lossCounter struct {
	Topics
	losses int
}

func (c *lossCounter) Lost(string, int32)           { c.losses++ }
func (*lossCounter) Confirmed(string, int32, int64) {}

func TestWhichAnswersProveLostWrites(t *testing.T) {
	for name, c := range map[string]struct {
		code         kafka.Error
		offset       int64
		afterFailure bool
		losses       int
	}{
		"the next offset":                        {offset: 10},
		"a repeat without its offset":            {code: kafka.DuplicateSequenceNumber, offset: -1},
		"an offset that was reached before":      {offset: 9, losses: 1},
		"an idle producer that was forgotten":    {code: kafka.OutOfOrderSequenceNumber},
		"a sequence that a new leader never saw": {code: kafka.OutOfOrderSequenceNumber, afterFailure: true, losses: 1},
	} {
		counter := &lossCounter{}
		s := newSink(Options{Kafka: config.Kafka{MaxRequestSize: 1 << 20}, Limits: &Limits{}, Topics: counter})
		orders := s.topic("orders")
		orders.growTo(1)
		l := orders.lanes[0]
		s.enqueue(l, &event.Record{}, 0, 0)
		l.floor, l.unsure = 10, c.afterFailure
		if err := s.settleLane(l, c.code, c.offset, time.Now()); err != nil || counter.losses != c.losses {
			t.Errorf("%s: got %d losses and error %v", name, counter.losses, err)
		}
	}
}
