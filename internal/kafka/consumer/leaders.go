package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// patience is how long a bounded read waits out an election or a dead leader.
const patience = 30 * time.Second

// Partitions lists the partitions of topics. A missing topic is an error that wraps kafka.UnknownTopicOrPartition.
func Partitions(ctx context.Context, c *broker.Client, topics ...string) ([]Partition, error) {
	_, partitions, err := Identify(ctx, c, topics)
	return partitions, err
}

func describe(ctx context.Context, c *broker.Client, topics []string) (broker.Cluster, error) {
	if len(topics) == 0 {
		return broker.Cluster{}, nil
	}
	cluster, err := c.Cluster(ctx, topics)
	for name, topic := range cluster.Topics {
		if topic.Err != nil && !errors.Is(topic.Err, kafka.LeaderNotAvailable) {
			return broker.Cluster{}, fmt.Errorf("topic %q: %w", name, topic.Err)
		}
	}
	return cluster, err
}

// byLeader groups partitions under their leaders' addresses, and those without a leader under "".
func byLeader(ctx context.Context, c *broker.Client, partitions []Partition) (map[string][]Partition, error) {
	topics := make([]string, len(partitions))
	for i, p := range partitions {
		topics[i] = p.Topic
	}
	slices.Sort(topics)
	cluster, err := describe(ctx, c, slices.Compact(topics))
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

// askLeaders calls ask for each leader of the partitions, and starts over while a failure may pass by itself.
// A cluster that cannot be reached at all is an error at once.
func askLeaders(ctx context.Context, c *broker.Client, partitions []Partition, ask func(leader string, led []Partition) error) error {
	backoff := retry.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for deadline := time.Now().Add(patience); ; {
		groups, err := byLeader(ctx, c, partitions)
		if err != nil {
			return err
		}
		if err = askEach(groups, ask); err == nil || !mayPass(err) || time.Now().After(deadline) {
			return err
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

func askEach(groups map[string][]Partition, ask func(leader string, led []Partition) error) error {
	if leaderless := groups[""]; len(leaderless) > 0 {
		return fmt.Errorf("%s: %w", leaderless[0], kafka.LeaderNotAvailable)
	}
	for leader, led := range groups {
		if err := ask(leader, led); err != nil {
			return err
		}
	}
	return nil
}

func mayPass(err error) bool {
	if code, ok := errors.AsType[kafka.Error](err); ok {
		return code.Temporary() || code == kafka.ReplicaNotAvailable
	}
	return !errors.Is(err, broker.ErrAuthentication)
}
