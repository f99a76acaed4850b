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
	maxWriters      = 4
	commitInterval  = 250 * time.Millisecond
	shutdownTimeout = 2 * time.Second
)

// runGeneration copies this member's partitions until the group rebalances or something fails.
func (s *service) runGeneration(ctx context.Context) error {
	partitions, err := s.member.Join(ctx)
	if err != nil {
		return err
	}
	slog.Info("joined the consumer group", "group", s.member.Group, "partitions", len(partitions))

	pending := pendingCommits{member: s.member, stored: consumer.Offsets{}}
	tasks, running := errgroup.WithContext(ctx)
	// Heartbeats start first, as a slow database may take longer over the offsets than a session lasts.
	tasks.Go(func() error { return s.member.KeepAlive(running) })
	tasks.Go(func() error { return s.copyPartitions(running, partitions, &pending) })
	err = tasks.Wait()

	shutdown, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	// If this fails, the lag looks larger until the next owner commits.
	_ = pending.commit(shutdown)
	return err
}

func (s *service) copyPartitions(ctx context.Context, partitions []consumer.Partition, pending *pendingCommits) error {
	if len(partitions) == 0 {
		s.setCopying(true, 0)
		return nil
	}
	writers := make([]*writer, min(maxWriters, len(partitions)))
	for i := range writers {
		writers[i] = s.newWriter()
		defer writers[i].db.close()
	}
	identity, from, err := s.resume(ctx, writers[0].db, partitions)
	if err != nil {
		return err
	}
	// This commit replaces an operator's reset, which would otherwise be followed again.
	pending.add(from)
	if err := pending.commit(ctx); err != nil {
		return err
	}
	s.setCopying(true, len(partitions))

	writerOf := make(map[consumer.Partition]*writer, len(partitions))
	for i, p := range partitions {
		writerOf[p] = writers[i%len(writers)]
		writerOf[p].identity, writerOf[p].stored[p] = identity, from[p]
	}
	tasks, ctx := errgroup.WithContext(ctx)
	for _, w := range writers {
		tasks.Go(func() error { return w.run(ctx, pending.add) })
	}
	tasks.Go(func() error { return retry.Every(ctx, commitInterval, func() error { return pending.commit(ctx) }) })
	tasks.Go(func() error { return s.read(ctx, identity, from, writerOf) })
	return tasks.Wait()
}

func (s *service) read(ctx context.Context, identity consumer.Identity, from consumer.Offsets, writerOf map[consumer.Partition]*writer) error {
	return consumer.Follow(ctx, s.client, identity, from, func(chunk consumer.Chunk) error {
		if chunk.Expired > 0 {
			s.metrics.expired.Add(float64(chunk.Expired))
			slog.Error("Kafka deleted records before they were copied; replay them from the outbox, and raise the topic's retention",
				"topic", chunk.Partition.Topic, "partition", chunk.Partition.Index, "offsets", chunk.Expired, "resuming_at", chunk.Next)
		}
		return writerOf[chunk.Partition].enqueue(ctx, chunk)
	})
}

// pendingCommits holds the offsets that the database has committed and Kafka has not. The group's offsets serve lag tools.
type pendingCommits struct {
	member *group.Member
	mu     sync.Mutex
	stored consumer.Offsets
}

func (p *pendingCommits) add(offsets consumer.Offsets) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for partition, offset := range offsets {
		if offset != oldest {
			p.stored[partition] = offset
		}
	}
}

func (p *pendingCommits) commit(ctx context.Context) error {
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
