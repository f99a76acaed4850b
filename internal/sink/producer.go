package sink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
)

// initProducer gets a producer id: a fresh one, or the transactional id's with its next epoch.
func initProducer(ctx context.Context, client *broker.Client, addr, transactionalID string, timeout time.Duration) (batch.Producer, error) {
	id, epoch, err := client.InitProducer(ctx, addr, transactionalID, timeout)
	return batch.Producer{ID: id, Epoch: epoch, Transactional: transactionalID != ""}, err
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
	if s.options.transactions != nil {
		return fmt.Errorf("the Kafka transaction cannot go on at %s/%d: %w", l.topic.name, l.partition, why)
	}
	if s.producer == l.producer {
		s.producer = nil
	}
	l.producer, l.wire, l.unsure = nil, nil, false
	s.block(l)
	return nil
}
