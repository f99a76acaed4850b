package reader

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/broker"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

var settling = retry.Backoff{Min: 2 * time.Millisecond, Max: 200 * time.Millisecond}

// Settle gives the transactions that are now open some time to end. It returns the last stable offsets,
// and the partitions in which those still fall short of where the end was.
func Settle(ctx context.Context, c *broker.Client, within time.Duration, partitions ...Partition) (stable Offsets, blocked []Partition, err error) {
	end, err := listOffsets(ctx, c, partitions, kafka.LastOffset, kafka.ReadUncommitted)
	for started, backoff := time.Now(), settling; err == nil; err = backoff.Wait(ctx) {
		if stable, err = LastStable(ctx, c, partitions...); err != nil {
			break
		}
		blocked = slices.DeleteFunc(slices.Clone(partitions), func(p Partition) bool { return stable[p] >= end[p] })
		if len(blocked) == 0 || time.Since(started) > within {
			return stable, blocked, nil
		}
	}
	return nil, nil, err
}

// LastCommitted waits until every transaction now open on a topic's partition 0 has ended, and returns the value of the
// last committed record up to then, or nil. It reads backwards, so the length of the log does not matter.
func LastCommitted(ctx context.Context, c *broker.Client, topic string) (value []byte, err error) {
	p := Partition{Topic: topic}
	to, err := settledEnd(ctx, c, p)
	if err != nil {
		return nil, err
	}
	earliest, err := Earliest(ctx, c, p)
	found := false
	for window := int64(16); err == nil && !found && to > earliest[p]; window *= 8 {
		from := max(to-window, earliest[p])
		err = Range(ctx, c, p, from, to, func(record *Record) error {
			value, found = record.Value, true
			return nil
		})
		to = from
	}
	if err != nil {
		return nil, err
	}
	return value, nil
}

// settledEnd returns the partition's end once the last stable offset has reached it, however long that takes.
func settledEnd(ctx context.Context, c *broker.Client, p Partition) (int64, error) {
	// A topic that was just created takes a moment to reach every broker's metadata.
	const creation = 5 * time.Second
	for started, backoff := time.Now(), settling; ; {
		switch stable, blocked, err := Settle(ctx, c, 0, p); {
		case err == nil && len(blocked) == 0:
			return stable[p], nil
		case err != nil && (!errors.Is(err, kafka.UnknownTopicOrPartition) || time.Since(started) > creation):
			return 0, err
		}
		if err := backoff.Wait(ctx); err != nil {
			return 0, err
		}
	}
}
