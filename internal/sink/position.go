package sink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/broker"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/reader"
)

const positionFormat = 1

// Mark is the record that each transaction writes to the position topic.
type Mark struct {
	Format int `json:"format"`
	event.Position
	// Transaction names the Kafka transaction, for the events that were parked during it.
	Transaction int64 `json:"transaction"`
}

// readMark returns the last committed mark, or zero.
func readMark(ctx context.Context, client *broker.Client, topic string) (mark Mark, err error) {
	value, err := reader.LastCommitted(ctx, client, topic)
	if err != nil {
		return mark, fmt.Errorf("read the position in %s: %w", topic, err)
	}
	if value != nil && (json.Unmarshal(value, &mark) != nil || mark.Format != positionFormat) {
		return mark, config.Errorf("topic %s holds something other than a position that this release can read: "+
			"upgrade the relay, or set kafka.position_topic to a topic of its own", topic)
	}
	return mark, nil
}

// createPositionTopic looks first, so that a relay without the right to create topics can use one made for it.
func createPositionTopic(ctx context.Context, client *broker.Client, settings config.Kafka) error {
	name := settings.PositionTopic
	for backoff := topicBackoff; ; {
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

func (s *Sink) isPositionTopic(t *topic) bool {
	return s.options.Transactions != nil && t.name == s.options.Transactions.id
}

// markRecord is the record that says how far the open transaction reaches.
func (s *Sink) markRecord() (*event.Record, error) {
	transactions := s.options.Transactions
	value, err := json.Marshal(Mark{positionFormat, s.position, s.token})
	return &event.Record{Topic: transactions.id, Key: []byte("position"), Value: value}, err
}
