package sink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go/protocol/initproducerid"

	"github.com/outbox-relay/outbox-relay/internal/batch"
	"github.com/outbox-relay/outbox-relay/internal/broker"
)

// initProducer gets a producer id: a fresh one, or the transactional id's with its next epoch.
func initProducer(ctx context.Context, client *broker.Client, addr, transactionalID string, timeout time.Duration) (batch.Producer, error) {
	response, err := broker.Call[*initproducerid.Response](ctx, client, addr, &initproducerid.Request{
		TransactionalID:      transactionalID,
		TransactionTimeoutMs: int32(timeout.Milliseconds()),
		ProducerID:           -1,
		ProducerEpoch:        -1,
	})
	if err == nil {
		err = broker.Code(response.ErrorCode)
	}
	if err != nil {
		return batch.Producer{}, fmt.Errorf("get a producer id: %w", err)
	}
	return batch.Producer{ID: response.ProducerID, Epoch: response.ProducerEpoch, Transactional: transactionalID != ""}, nil
}

// abandonWire frees the lane's sequence for other bytes. If the old bytes may have been written,
// the broker would take the new ones for their repeat and drop them, so the lane needs a new producer.
func (s *Sink) abandonWire(l *lane) error {
	if l.unsure {
		return s.renewProducer(l, errors.New("a batch of unknown fate must be regrouped"))
	}
	l.wire = nil
	return nil
}

// renewProducer has the lane start at sequence 0 under an id that it has never used.
func (s *Sink) renewProducer(l *lane, why error) error {
	if s.options.Transactions != nil {
		return fmt.Errorf("the Kafka transaction cannot go on at %s/%d: %w", l.topic.name, l.partition, why)
	}
	if s.producer == l.producer {
		s.producer = nil
	}
	l.producer, l.wire, l.unsure = nil, nil, false
	s.block(l)
	return nil
}
