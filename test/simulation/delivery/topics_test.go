package delivery

import (
	"context"
	"sync/atomic"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/sink/topics"
)

// leaderTopics is the sink's Topics: the database's memory of them, with the wait for storing a new one.
type leaderTopics struct {
	*topics.Memory
	session *session
}

func (t leaderTopics) Observe(ctx context.Context, cluster broker.Cluster) error {
	for name, topic := range cluster.Topics {
		if topic.Err == nil && t.Used(name) == 0 && name != t.session.relay.settings.kafka.PositionTopic {
			if err := t.session.write(ctx, func(*stored) {}); err != nil {
				return err
			}
		}
	}
	return t.Memory.Observe(ctx, cluster)
}

// alarms hears what the relay reports of its topics.
type alarms struct{ forgottenWrites atomic.Int32 }

func (a *alarms) WritesForgotten()      { a.forgottenWrites.Add(1) }
func (*alarms) PartitionsChanged()      {}
func (*alarms) SetUnusedPartitions(int) {}
