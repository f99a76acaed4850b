package group

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
)

// Available lists the partitions of the topics that can be read, and says why each other topic cannot.
func Available(ctx context.Context, c *broker.Client, topics []string) (partitions []consumer.Partition, unavailable map[string]error, err error) {
	described, err := c.Metadata(ctx, topics, false)
	unavailable = map[string]error{}
	for _, name := range slices.Sorted(maps.Keys(described.Topics)) {
		if described.Topics[name].Err != nil {
			unavailable[name] = described.Topics[name].Err
		}
		for index := range described.Topics[name].Leaders {
			partitions = append(partitions, consumer.Partition{Topic: name, Index: index})
		}
	}
	return partitions, unavailable, err
}

// assignor is the group leader's view: who subscribes to what, and the partitions to assign.
// Members' topics may differ while a change of config rolls out.
type assignor struct {
	subscriptions map[string][]string // by member
	topics        []string
	partitions    []consumer.Partition
}

func newAssignor(ctx context.Context, c *broker.Client, members []joingroup.ResponseMember) (_ *assignor, err error) {
	a := &assignor{subscriptions: map[string][]string{}}
	for _, member := range members {
		var subscription kmsg.ConsumerMemberMetadata
		if err := subscription.ReadFrom(member.Metadata); err != nil {
			return nil, fmt.Errorf("read the subscription of group member %q: %w", member.MemberID, err)
		}
		a.subscriptions[member.MemberID] = subscription.Topics
		a.topics = append(a.topics, subscription.Topics...)
	}
	slices.Sort(a.topics)
	a.topics = slices.Compact(a.topics)
	a.partitions, _, err = Available(ctx, c, a.topics)
	return a, err
}

// roundRobin assigns the partitions to the members in turn, skipping those that do not subscribe to the topic.
func (a *assignor) roundRobin() map[string][]consumer.Partition {
	members := slices.Sorted(maps.Keys(a.subscriptions))
	assigned := map[string][]consumer.Partition{}
	turn := 0
	for _, partition := range a.partitions {
		for range members {
			member := members[turn%len(members)]
			if turn++; slices.Contains(a.subscriptions[member], partition.Topic) {
				assigned[member] = append(assigned[member], partition)
				break
			}
		}
	}
	return assigned
}

func (a *assignor) encode() (assignments []syncgroup.RequestAssignment) {
	assigned := a.roundRobin()
	for member := range a.subscriptions {
		var assignment kmsg.ConsumerMemberAssignment
		for topic, indexes := range consumer.ByTopic(assigned[member]) {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: indexes})
		}
		assignments = append(assignments, syncgroup.RequestAssignment{MemberID: member, Assignment: assignment.AppendTo(nil)})
	}
	return assignments
}

func decodeAssignment(encoded []byte) (partitions []consumer.Partition, err error) {
	if len(encoded) == 0 {
		return nil, nil
	}
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(encoded); err != nil {
		return nil, fmt.Errorf("read the group's assignment: %w", err)
	}
	for _, topic := range assignment.Topics {
		for _, index := range topic.Partitions {
			partitions = append(partitions, consumer.Partition{Topic: topic.Topic, Index: int(index)})
		}
	}
	return partitions, nil
}
