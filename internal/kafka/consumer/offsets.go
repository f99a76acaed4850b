package consumer

import (
	"context"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/listoffsets"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
)

// Earliest returns the offset of the oldest record that each partition still holds.
func Earliest(ctx context.Context, c *broker.Client, partitions ...Partition) (Offsets, error) {
	return listOffsets(ctx, c, partitions, kafka.FirstOffset, kafka.ReadCommitted)
}

// LastStable returns how far each partition can be read: to its end, or to where an open transaction starts.
func LastStable(ctx context.Context, c *broker.Client, partitions ...Partition) (Offsets, error) {
	return listOffsets(ctx, c, partitions, kafka.LastOffset, kafka.ReadCommitted)
}

// At returns the offset of each partition's first record stamped at or after t, or its last stable offset if there is none.
func At(ctx context.Context, c *broker.Client, t time.Time, partitions ...Partition) (Offsets, error) {
	// Taken first, so that a record that arrives between the two questions lies after the answer.
	offsets, err := LastStable(ctx, c, partitions...)
	if err != nil {
		return nil, err
	}
	found, err := listOffsets(ctx, c, partitions, max(t.UnixMilli(), 0), kafka.ReadCommitted)
	for p, offset := range found {
		if offset >= 0 {
			offsets[p] = offset
		}
	}
	return offsets, err
}

func listOffsets(ctx context.Context, c *broker.Client, partitions []Partition, timestamp int64, isolation kafka.IsolationLevel) (Offsets, error) {
	offsets := make(Offsets, len(partitions))
	err := askLeaders(ctx, c, partitions, func(leader string, led []Partition) error {
		res, err := broker.Call[*listoffsets.Response](ctx, c, leader, offsetsRequest(led, timestamp, isolation))
		if err != nil {
			return err
		}
		for _, topic := range res.Topics {
			for _, result := range topic.Partitions {
				p := Partition{topic.Topic, int(result.Partition)}
				if err := broker.Code(result.ErrorCode); err != nil {
					return fmt.Errorf("list the offsets of %s: %w", p, err)
				}
				offsets[p] = result.Offset
			}
		}
		return nil
	})
	return offsets, err
}

func offsetsRequest(partitions []Partition, timestamp int64, isolation kafka.IsolationLevel) *listoffsets.Request {
	req := &listoffsets.Request{ReplicaID: -1, IsolationLevel: int8(isolation)}
	for name, indexes := range ByTopic(partitions) {
		topic := listoffsets.RequestTopic{Topic: name}
		for _, index := range indexes {
			topic.Partitions = append(topic.Partitions, listoffsets.RequestPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: timestamp})
		}
		req.Topics = append(req.Topics, topic)
	}
	return req
}

// ByTopic arranges partitions as Kafka's requests do.
func ByTopic(partitions []Partition) map[string][]int32 {
	topics := map[string][]int32{}
	for _, p := range partitions {
		topics[p.Topic] = append(topics[p.Topic], int32(p.Index))
	}
	return topics
}
