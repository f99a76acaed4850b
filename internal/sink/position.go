package sink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/batch"
	"github.com/outbox-relay/outbox-relay/internal/broker"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/reader"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

const positionFormat = 1

// Mark is the record that each transaction writes to the position topic.
type Mark struct {
	Format int `json:"format"`
	event.Position
	// Transaction names the Kafka transaction, for the events that were parked during it.
	Transaction int64 `json:"transaction"`
}

// Transactions is the right to write under a transactional id. It serves one Sink.
type Transactions struct {
	// Last is the mark of the last committed transaction, or zero.
	Last Mark
	// Committed is called after a transaction during which events were parked.
	Committed func(ctx context.Context, transaction int64) error

	// id is the transactional id, and the name of the position topic.
	id, coordinator string
	producer        batch.Producer
}

// OpenTransactions fences every earlier producer of the relay, then reads where the last one got to.
// Call it only while holding the lock, and check afterwards that the lock is still held.
func OpenTransactions(ctx context.Context, client *broker.Client, settings config.Kafka) (*Transactions, error) {
	t := &Transactions{id: settings.PositionTopic}
	if err := createPositionTopic(ctx, client, settings); err != nil {
		return nil, fmt.Errorf("create the position topic %s: %w", t.id, err)
	}
	err := t.callCoordinator(ctx, client, func() (err error) {
		t.producer, err = initProducer(ctx, client, t.coordinator, t.id)
		return err
	})
	if err != nil {
		return nil, err
	}
	value, err := reader.LastCommitted(ctx, client, t.id)
	if err != nil {
		return nil, fmt.Errorf("read the position in %s: %w", t.id, err)
	}
	if value != nil && (json.Unmarshal(value, &t.Last) != nil || t.Last.Format != positionFormat) {
		return nil, config.Errorf("topic %s holds something other than a position that this release can read: "+
			"upgrade the relay, or set kafka.position_topic to a topic of its own", t.id)
	}
	return t, nil
}

// createPositionTopic looks first, so that a relay without the right to create topics can use one made for it.
func createPositionTopic(ctx context.Context, client *broker.Client, settings config.Kafka) error {
	name := settings.PositionTopic
	for backoff := (retry.Backoff{Min: 10 * time.Millisecond, Max: time.Second}); ; {
		found, err := client.Metadata(ctx, []string{name}, false)
		if err != nil {
			return err
		}
		if !errors.Is(found[name].Err, kafka.UnknownTopicOrPartition) {
			return found[name].Err
		}
		configs := map[string]string{"cleanup.policy": "compact", "segment.bytes": "16777216"}
		if err := client.CreateTopic(ctx, name, 1, settings.TopicReplicationFactor, configs); err != nil {
			return err
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// callCoordinator repeats a call while the coordinator answers that it did nothing yet. Any other failure leaves
// the transaction's fate unknown: a late copy of the request could then act on the next one, so none may follow.
func (t *Transactions) callCoordinator(ctx context.Context, client *broker.Client, call func() error) error {
	for backoff := (retry.Backoff{Min: 250 * time.Microsecond, Max: 250 * time.Millisecond}); ; {
		var err error
		if t.coordinator == "" {
			t.coordinator, err = client.Coordinator(ctx, t.id)
		}
		if err == nil {
			err = call()
		}
		switch code, _ := errors.AsType[kafka.Error](err); code {
		case kafka.GroupCoordinatorNotAvailable, kafka.NotCoordinatorForGroup:
			t.coordinator = ""
		case kafka.GroupLoadInProgress, kafka.ConcurrentTransactions:
		default:
			return err
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

func (s *Sink) isPositionTopic(t *topic) bool {
	return s.options.Transactions != nil && t.name == s.options.Transactions.id
}

// markRecord is the record that says how far the open transaction reaches.
func (s *Sink) markRecord() (*event.Record, error) {
	transactions := s.options.Transactions
	value, err := json.Marshal(Mark{positionFormat, s.position, s.token})
	return &event.Record{Topic: transactions.id, Key: []byte("position"), Value: value}, err
}
