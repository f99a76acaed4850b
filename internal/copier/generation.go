package copier

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outbox-relay/outbox-relay/internal/group"
	"github.com/outbox-relay/outbox-relay/internal/reader"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

const (
	maxLanes        = 4
	commitInterval  = 250 * time.Millisecond
	farewellTimeout = 2 * time.Second
)

// generation copies this member's partitions until the group rebalances or something fails.
func (c *copier) generation(ctx context.Context) error {
	partitions, err := c.member.Join(ctx)
	if err != nil {
		return err
	}
	from, err := group.Committed(ctx, c.client, c.member.Group, partitions)
	if err != nil {
		return err
	}
	slog.Info("joined the consumer group", "group", c.member.Group, "partitions", len(partitions))
	c.setCopying(true, len(partitions))

	progress := progress{member: c.member}
	tasks, running := errgroup.WithContext(ctx)
	lanes := make([]*lane, min(maxLanes, len(partitions)))
	for i := range lanes {
		lanes[i] = c.newLane()
		tasks.Go(func() error { return lanes[i].run(running, progress.note) })
	}
	tasks.Go(func() error { return c.member.Stay(running) })
	tasks.Go(func() error {
		return retry.Every(running, commitInterval, func() error { return progress.commit(running) })
	})
	tasks.Go(func() error { return c.read(running, partitions, from, lanes) })
	err = tasks.Wait()

	farewell, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
	defer cancel()
	// If this fails, the next reader meets some repeats and drops them.
	_ = progress.commit(farewell)
	return err
}

func (c *copier) read(ctx context.Context, partitions []reader.Partition, from reader.Offsets, lanes []*lane) error {
	laneOf := make(map[reader.Partition]*lane, len(partitions))
	for i, p := range partitions {
		laneOf[p] = lanes[i%len(lanes)]
	}
	return reader.Follow(ctx, c.client, from, func(chunk reader.Chunk) error {
		if chunk.Expired > 0 {
			c.metrics.expired.Add(float64(chunk.Expired))
			slog.Error("Kafka deleted records before they were copied; replay them from the outbox, and raise the topic's retention",
				"topic", chunk.Partition.Topic, "partition", chunk.Partition.Index, "offsets", chunk.Expired, "resuming_at", chunk.Next)
		}
		return laneOf[chunk.Partition].enqueue(ctx, chunk)
	})
}

// progress holds the offsets that the database has committed and Kafka has not. Only these are ever committed.
type progress struct {
	member *group.Member
	mu     sync.Mutex
	stored reader.Offsets
}

func (p *progress) note(offsets reader.Offsets) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stored == nil {
		p.stored = reader.Offsets{}
	}
	maps.Copy(p.stored, offsets)
}

func (p *progress) commit(ctx context.Context) error {
	p.mu.Lock()
	offsets := maps.Clone(p.stored)
	p.mu.Unlock()
	if err := p.member.Commit(ctx, offsets); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.stored, func(partition reader.Partition, offset int64) bool {
		committed, sent := offsets[partition]
		return sent && committed == offset
	})
	return nil
}
