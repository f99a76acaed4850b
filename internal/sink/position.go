package sink

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// ReadMarks returns what the position topic holds for a database whose last term is the stored one.
// After producer.InitTransactions, set fenced: it then waits for the fenced producer's transaction to end.
func ReadMarks(ctx context.Context, client *broker.Client, topic string, stored checkpoint.Term, fenced bool) (marks checkpoint.Marks, err error) {
	if marks.End, err = consumer.StableEnd(ctx, client, topic, fenced); err != nil {
		return marks, fmt.Errorf("read the position in %s: %w", topic, err)
	}
	last := func(from int64, wanted func(checkpoint.Mark) bool) (*checkpoint.Mark, error) {
		var found *checkpoint.Mark
		err := consumer.Backwards(ctx, client, topic, from, marks.End, func(record *consumer.Record) (bool, error) {
			mark := checkpoint.Mark{Offset: record.Offset}
			if record.Value == nil {
				return false, nil
			}
			if json.Unmarshal(record.Value, &mark) != nil || mark.Format != checkpoint.MarkFormat {
				return false, event.Mistakef("topic %s holds something other than a position that this release can read: "+
					"upgrade the relay, or set kafka.position_topic to a topic of its own", topic)
			}
			if wanted(mark) {
				found = &mark
			}
			return found != nil, nil
		})
		if err != nil && !event.IsMistake(err) {
			err = fmt.Errorf("read the position in %s: %w", topic, err)
		}
		return found, err
	}
	own := func(mark checkpoint.Mark) bool { return mark.Writer == stored.Writer }
	switch marks.Last, err = last(0, func(checkpoint.Mark) bool { return true }); {
	case marks.Last == nil:
	case own(*marks.Last):
		marks.Own = marks.Last
	case stored.Topic == topic:
		marks.Own, err = last(stored.Offset, own)
	}
	return marks, err
}

// createPositionTopic looks first, so that a relay without the right to create topics can use one made for it.
func createPositionTopic(ctx context.Context, client *broker.Client, settings config.Kafka) error {
	name := settings.PositionTopic
	return (&retry.Backoff{Min: 10 * time.Millisecond, Max: time.Second}).Repeat(ctx, retry.Forever, func() (again bool, err error) {
		found, err := client.Metadata(ctx, []string{name}, false)
		if err = cmp.Or(err, found.Topics[name].Err); !errors.Is(err, kafka.UnknownTopicOrPartition) {
			return false, err
		}
		err = client.Create(ctx, broker.PositionTopic(settings))
		return err == nil, err
	})
}
