package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// leaderTimeout is how long a read waits for a partition to get a leader that answers.
const leaderTimeout = 30 * time.Second

func describe(ctx context.Context, c *broker.Client, topics []string) (broker.Cluster, error) {
	if len(topics) == 0 {
		return broker.Cluster{}, nil
	}
	cluster, err := c.Metadata(ctx, topics, false)
	for name, topic := range cluster.Topics {
		if topic.Err != nil && !errors.Is(topic.Err, kafka.LeaderNotAvailable) {
			return broker.Cluster{}, fmt.Errorf("topic %q: %w", name, topic.Err)
		}
	}
	return cluster, err
}

// byLeader groups partitions under their leaders' addresses, and those without a leader under "".
func byLeader(ctx context.Context, c *broker.Client, partitions []Partition) (map[string][]Partition, error) {
	cluster, err := describe(ctx, c, Topics(partitions))
	if err != nil {
		return nil, err
	}
	groups := map[string][]Partition{}
	for _, p := range partitions {
		leader := ""
		if leaders := cluster.Topics[p.Topic].Leaders; p.Index < len(leaders) {
			leader = leaders[p.Index]
		}
		groups[leader] = append(groups[leader], p)
	}
	return groups, nil
}

// askLeaders calls ask for each leader of the partitions, and starts over after a retriable error.
// A cluster that cannot be reached at all is an error at once.
func askLeaders(ctx context.Context, c *broker.Client, partitions []Partition, ask func(leader string, led []Partition) error) error {
	backoff := retry.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	return backoff.Repeat(ctx, leaderTimeout, func() (bool, error) {
		groups, err := byLeader(ctx, c, partitions)
		if err != nil {
			return false, err
		}
		if leaderless := groups[""]; len(leaderless) > 0 {
			return true, fmt.Errorf("%s: %w", leaderless[0], kafka.LeaderNotAvailable)
		}
		for leader, led := range groups {
			if err := ask(leader, led); err != nil {
				return isRetriable(err), err
			}
		}
		return false, nil
	})
}

func isRetriable(err error) bool {
	if code, ok := errors.AsType[kafka.Error](err); ok {
		return code.Temporary() || code == kafka.ReplicaNotAvailable
	}
	return !errors.Is(err, broker.ErrAuthentication)
}
