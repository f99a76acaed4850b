package consumer

import (
	"context"
	"errors"
	"fmt"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
)

// ErrReplaced says that the offsets so far belong to another topic of the same name.
var ErrReplaced = errors.New("the topic was made again, or the brokers are those of another cluster")

// Identity names the cluster and the topics that offsets belong to.
type Identity struct {
	ClusterID string
	// TopicIDs is by name. An id is empty if the brokers give none.
	TopicIDs map[string]string
}

// Identify returns the identity of topics, and all their partitions. A missing topic is an error.
func Identify(ctx context.Context, c *broker.Client, topics []string) (Identity, []Partition, error) {
	cluster, err := describe(ctx, c, topics)
	identity := Identity{ClusterID: cluster.ID, TopicIDs: map[string]string{}}
	var partitions []Partition
	for _, topic := range topics {
		identity.TopicIDs[topic] = cluster.Topics[topic].ID
		for index := range cluster.Topics[topic].Leaders {
			partitions = append(partitions, Partition{topic, index})
		}
	}
	return identity, partitions, err
}

// Replaces reports whether a topic is known to be another than the one that had the given id.
func (i Identity) Replaces(topic, id string) bool {
	return id != "" && i.TopicIDs[topic] != "" && id != i.TopicIDs[topic]
}

func (i Identity) verify(ctx context.Context, c *broker.Client, topics []string) error {
	now, _, err := Identify(ctx, c, topics)
	if err != nil {
		return err
	}
	for _, topic := range topics {
		if now.ClusterID != i.ClusterID || now.Replaces(topic, i.TopicIDs[topic]) {
			return fmt.Errorf("topic %q: %w", topic, ErrReplaced)
		}
	}
	return nil
}
