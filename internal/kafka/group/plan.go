package group

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go/protocol"
	membership "github.com/segmentio/kafka-go/protocol/consumer"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
)

// Available lists the partitions of the topics that can be read, and says why each other topic cannot.
func Available(ctx context.Context, c *broker.Client, topics []string) (partitions []consumer.Partition, unavailable map[string]error, err error) {
	described, err := c.Metadata(ctx, topics, false)
	unavailable = map[string]error{}
	for _, name := range slices.Sorted(maps.Keys(described)) {
		if described[name].Err != nil {
			unavailable[name] = described[name].Err
		}
		for index := range described[name].Leaders {
			partitions = append(partitions, consumer.Partition{Topic: name, Index: index})
		}
	}
	return partitions, unavailable, err
}

// plan is what a leader shares out. Members' topics may differ while a change of config rolls out.
type plan struct {
	subscriptions map[string][]string // by member
	topics        []string
	partitions    []consumer.Partition
}

func newPlan(ctx context.Context, c *broker.Client, members []joingroup.ResponseMember) (_ *plan, err error) {
	p := &plan{subscriptions: map[string][]string{}}
	for _, member := range members {
		var subscription membership.Subscription
		if err := protocol.Unmarshal(member.Metadata, 0, &subscription); err != nil {
			return nil, fmt.Errorf("read the subscription of group member %q: %w", member.MemberID, err)
		}
		p.subscriptions[member.MemberID] = subscription.Topics
		p.topics = append(p.topics, subscription.Topics...)
	}
	slices.Sort(p.topics)
	p.topics = slices.Compact(p.topics)
	p.partitions, _, err = Available(ctx, c, p.topics)
	return p, err
}

// shares deals the partitions out in turn, passing over members that do not read the topic.
func (p *plan) shares() map[string][]consumer.Partition {
	members := slices.Sorted(maps.Keys(p.subscriptions))
	shares := map[string][]consumer.Partition{}
	turn := 0
	for _, partition := range p.partitions {
		for range members {
			member := members[turn%len(members)]
			if turn++; slices.Contains(p.subscriptions[member], partition.Topic) {
				shares[member] = append(shares[member], partition)
				break
			}
		}
	}
	return shares
}

func (p *plan) encode() ([]syncgroup.RequestAssignment, error) {
	var assignments []syncgroup.RequestAssignment
	shares := p.shares()
	for member := range p.subscriptions {
		var assignment membership.Assignment
		for topic, indexes := range consumer.ByTopic(shares[member]) {
			assignment.AssignedPartitions = append(assignment.AssignedPartitions, membership.TopicPartition{Topic: topic, Partitions: indexes})
		}
		encoded, err := protocol.Marshal(0, assignment)
		if err != nil {
			return nil, err
		}
		assignments = append(assignments, syncgroup.RequestAssignment{MemberID: member, Assignment: encoded})
	}
	return assignments, nil
}

func encodeSubscription(topics []string) ([]byte, error) {
	return protocol.Marshal(0, membership.Subscription{Topics: topics})
}

func decodeAssignment(encoded []byte) (partitions []consumer.Partition, err error) {
	if len(encoded) == 0 {
		return nil, nil
	}
	var assignment membership.Assignment
	if err := protocol.Unmarshal(encoded, 0, &assignment); err != nil {
		return nil, fmt.Errorf("read the group's assignment: %w", err)
	}
	for _, topic := range assignment.AssignedPartitions {
		for _, index := range topic.Partitions {
			partitions = append(partitions, consumer.Partition{Topic: topic.Topic, Index: int(index)})
		}
	}
	return partitions, nil
}
