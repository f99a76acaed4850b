package reader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/broker"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// Range visits, in order, the committed records that a partition still holds from one offset up to but excluding another,
// which should not lie beyond the last stable offset. It follows a change of leader, and stops at visit's first error.
func Range(ctx context.Context, c *broker.Client, p Partition, from, to int64, visit func(*Record) error) error {
	reading := bounded{client: c, cursor: cursor{p, from}}
	for progressed := time.Now(); reading.next < to; {
		before := reading.next
		result, err := reading.fetch(ctx)
		if err != nil {
			return err
		}
		err = reading.advance(result, func(chunk Chunk) (err error) {
			for i := 0; err == nil && i < len(chunk.Records) && chunk.Records[i].Offset < to; i++ {
				err = visit(&chunk.Records[i])
			}
			return err
		})
		switch {
		case err != nil:
			return err
		case reading.next > before:
			progressed = time.Now()
		case time.Since(progressed) > patience:
			return fmt.Errorf("read %s up to offset %d: nothing stable follows offset %d", p, to, reading.next)
		}
	}
	return nil
}

// bounded reads one partition, and remembers its leader between fetches.
type bounded struct {
	cursor
	client *broker.Client
	leader string
}

func (b *bounded) fetch(ctx context.Context) (result fetched, err error) {
	ask := func(leader string, _ []Partition) error {
		results, err := fetchFrom(ctx, b.client, leader, &b.cursor)
		if err != nil {
			return err
		}
		b.leader, result = leader, results[b.Partition]
		return broker.Code(result.ErrorCode)
	}
	if b.leader == "" || ask(b.leader, nil) != nil {
		err = askLeaders(ctx, b.client, []Partition{b.Partition}, ask)
	}
	if errors.Is(err, kafka.OffsetOutOfRange) {
		if earliest, err := Earliest(ctx, b.client, b.Partition); err == nil && earliest[b.Partition] > b.next {
			b.next = earliest[b.Partition]
			return fetched{}, nil
		}
	}
	if err != nil {
		return fetched{}, fmt.Errorf("read %s at offset %d: %w", b.Partition, b.next, err)
	}
	return result, nil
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

// settledEnd returns the partition's end once the last stable offset has reached it.
func settledEnd(ctx context.Context, c *broker.Client, p Partition) (int64, error) {
	// A topic that was just created takes a moment to reach every broker's metadata.
	const creation = 5 * time.Second
	backoff := retry.Backoff{Min: 2 * time.Millisecond, Max: 200 * time.Millisecond}
	for started := time.Now(); ; {
		end, err := End(ctx, c, p)
		var stable Offsets
		if err == nil {
			stable, err = LastStable(ctx, c, p)
		}
		switch {
		case err == nil && stable[p] >= end[p]:
			return stable[p], nil
		case err != nil && (!errors.Is(err, kafka.UnknownTopicOrPartition) || time.Since(started) > creation):
			return 0, err
		}
		if err := backoff.Wait(ctx); err != nil {
			return 0, err
		}
	}
}
