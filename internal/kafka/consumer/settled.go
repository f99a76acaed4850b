package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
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

// Backwards visits the committed records of a topic's partition 0 between two offsets, in windows that go back from the
// later one, so that the length of the log does not matter. It ends with the first window in which visit returns true.
func Backwards(ctx context.Context, c *broker.Client, topic string, from, to int64, visit func(*Record) (bool, error)) error {
	p := Partition{Topic: topic}
	earliest, err := Earliest(ctx, c, p)
	from, found := max(from, earliest[p]), false
	for window := int64(16); err == nil && !found && to > from; window *= 8 {
		start := max(to-window, from)
		err = Range(ctx, c, p, start, to, func(record *Record) error {
			wanted, err := visit(record)
			found = found || wanted
			return err
		})
		to = start
	}
	return err
}

// StableEnd returns the last stable offset of a topic's partition 0. With settle, it first waits until every transaction
// that is now open there has ended, however long that takes.
func StableEnd(ctx context.Context, c *broker.Client, topic string, settle bool) (int64, error) {
	// A topic that was just created takes a moment to reach every broker's metadata.
	const creation = 5 * time.Second
	p := Partition{Topic: topic}
	for started, backoff := time.Now(), settling; ; {
		switch stable, blocked, err := Settle(ctx, c, 0, p); {
		case err == nil && (len(blocked) == 0 || !settle):
			return stable[p], nil
		case err != nil && (!errors.Is(err, kafka.UnknownTopicOrPartition) || time.Since(started) > creation):
			return 0, err
		}
		if err := backoff.Wait(ctx); err != nil {
			return 0, err
		}
	}
}
