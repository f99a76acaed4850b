package doctor

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/sink"
)

func (e *exam) needsPosition() string {
	return cmp.Or(unless(e.cfg.Kafka.Delivery == config.ExactlyOnce, "kafka.delivery is at-least-once"), e.needsPostgres(), e.needsKafka())
}

// checkPosition reads the position topic as a new leader would, and fences nobody.
func (e *exam) checkPosition(ctx context.Context) ([]Finding, error) {
	topic := e.cfg.Kafka.PositionTopic
	if _, exists := e.cluster.Topics[topic]; !exists {
		return found(Skipped, "needs the topic %s", topic), nil
	}
	var term checkpoint.Term
	installed, err := store.Installed(ctx, e.conn)
	if installed && err == nil {
		term, err = store.LoadTerm(ctx, e.conn, e.cfg.Name)
	}
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return nil, err
	}
	switch marks, err := sink.ReadMarks(ctx, e.kafka, topic, term, false); {
	case err != nil:
		return nil, err
	case term.Rivalled(topic, marks):
		return nil, store.RivalError(topic)
	case marks.Last != nil && marks.Last.Since != term.Since:
		return problem(Warned, "if that relay still runs, give one of the two another kafka.position_topic",
			"the last position in topic %s is of a relay in another database, or of one that was torn down", topic), nil
	default:
		return found(Passed, "topic %s holds no other relay's position", topic), nil
	}
}
