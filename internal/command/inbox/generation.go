package inbox

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
	"github.com/outbox-relay/outbox-relay/internal/kafka/group"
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
	slog.Info("joined the consumer group", "group", c.member.Group, "partitions", len(partitions))

	progress := progress{member: c.member}
	tasks, running := errgroup.WithContext(ctx)
	// Heartbeats start first, as a slow database may take longer over the offsets than a session lasts.
	tasks.Go(func() error { return c.member.Stay(running) })
	tasks.Go(func() error { return c.copy(running, partitions, &progress) })
	err = tasks.Wait()

	farewell, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
	defer cancel()
	// If this fails, the lag looks larger until the next owner commits.
	_ = progress.commit(farewell)
	return err
}

func (c *copier) copy(ctx context.Context, partitions []consumer.Partition, progress *progress) error {
	if len(partitions) == 0 {
		c.setCopying(true, 0)
		return nil
	}
	lanes := make([]*lane, min(maxLanes, len(partitions)))
	for i := range lanes {
		lanes[i] = c.newLane()
	}
	defer func() {
		for _, lane := range lanes {
			lane.db.close()
		}
	}()
	identity, from, err := c.resume(ctx, lanes[0].db, partitions)
	if err != nil {
		return err
	}
	// This commit replaces an operator's reset, which would otherwise be followed again.
	progress.note(from)
	if err := progress.commit(ctx); err != nil {
		return err
	}
	c.setCopying(true, len(partitions))

	laneOf := make(map[consumer.Partition]*lane, len(partitions))
	for i, p := range partitions {
		laneOf[p] = lanes[i%len(lanes)]
		laneOf[p].identity, laneOf[p].stored[p] = identity, from[p]
	}
	tasks, ctx := errgroup.WithContext(ctx)
	for _, lane := range lanes {
		tasks.Go(func() error { return lane.run(ctx, progress.note) })
	}
	tasks.Go(func() error { return retry.Every(ctx, commitInterval, func() error { return progress.commit(ctx) }) })
	tasks.Go(func() error { return c.read(ctx, identity, from, laneOf) })
	return tasks.Wait()
}

func (c *copier) read(ctx context.Context, identity consumer.Identity, from consumer.Offsets, laneOf map[consumer.Partition]*lane) error {
	return consumer.Follow(ctx, c.client, identity, from, func(chunk consumer.Chunk) error {
		if chunk.Expired > 0 {
			c.metrics.expired.Add(float64(chunk.Expired))
			slog.Error("Kafka deleted records before they were copied; replay them from the outbox, and raise the topic's retention",
				"topic", chunk.Partition.Topic, "partition", chunk.Partition.Index, "offsets", chunk.Expired, "resuming_at", chunk.Next)
		}
		return laneOf[chunk.Partition].enqueue(ctx, chunk)
	})
}

// progress holds the offsets that the database has committed and Kafka has not. The group's offsets serve lag tools.
type progress struct {
	member *group.Member
	mu     sync.Mutex
	stored consumer.Offsets
}

func (p *progress) note(offsets consumer.Offsets) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stored == nil {
		p.stored = consumer.Offsets{}
	}
	for partition, offset := range offsets {
		if offset != oldest {
			p.stored[partition] = offset
		}
	}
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
	maps.DeleteFunc(p.stored, func(partition consumer.Partition, offset int64) bool {
		committed, sent := offsets[partition]
		return sent && committed == offset
	})
	return nil
}
