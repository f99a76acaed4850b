package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/listoffsets"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/retry"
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
	// This comes first, so that a record which arrives between the two requests is not skipped.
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

// AwaitStable waits for the transactions that are now open to end, up to a limit. It returns the last stable offsets,
// and the partitions in which such a transaction is still open.
func AwaitStable(ctx context.Context, c *broker.Client, limit time.Duration, partitions ...Partition) (stable Offsets, blocked []Partition, err error) {
	end, err := listOffsets(ctx, c, partitions, kafka.LastOffset, kafka.ReadUncommitted)
	if err != nil {
		return nil, nil, err
	}
	err = stableBackoff().Repeat(ctx, limit, func() (_ bool, err error) {
		stable, err = LastStable(ctx, c, partitions...)
		blocked = slices.DeleteFunc(slices.Clone(partitions), func(p Partition) bool { return stable[p] >= end[p] })
		return err == nil && len(blocked) > 0, err
	})
	return stable, blocked, err
}

func stableBackoff() *retry.Backoff {
	return &retry.Backoff{Min: 2 * time.Millisecond, Max: 200 * time.Millisecond}
}

// StableEnd returns the last stable offset of a topic's partition 0. With wait, it first waits until no transaction
// is open there, however long that takes.
func StableEnd(ctx context.Context, c *broker.Client, topic string, wait bool) (end int64, err error) {
	// A topic that was just created takes a moment to reach every broker's metadata.
	const creation = 5 * time.Second
	p, started := Partition{Topic: topic}, time.Now()
	err = stableBackoff().Repeat(ctx, retry.Forever, func() (bool, error) {
		stable, blocked, err := AwaitStable(ctx, c, 0, p)
		end = stable[p]
		return err == nil && wait && len(blocked) > 0 || errors.Is(err, kafka.UnknownTopicOrPartition) && time.Since(started) <= creation, err
	})
	return end, err
}
