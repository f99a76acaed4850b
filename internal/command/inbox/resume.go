package inbox

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
	"github.com/outbox-relay/outbox-relay/internal/kafka/group"
)

// resume finds where to read this member's partitions from, and stores that in the database. It also gives a row to
// every other partition of their topics that has none.
func (c *copier) resume(ctx context.Context, db *database, mine []consumer.Partition) (consumer.Identity, consumer.Offsets, error) {
	identity, all, err := consumer.Identify(ctx, c.client, slices.Collect(maps.Keys(consumer.ByTopic(mine))))
	if err != nil {
		return identity, nil, err
	}
	// A broker that lags behind the group's leader may not list a new partition yet.
	owned := map[consumer.Partition]bool{}
	for _, p := range all {
		owned[p] = false
	}
	for _, p := range mine {
		owned[p] = true
	}
	commits, err := group.Commits(ctx, c.client, c.member.Group, slices.Collect(maps.Keys(owned)))
	if err != nil {
		return identity, nil, err
	}
	stored, err := db.offsets(ctx, identity.ClusterID)
	if err != nil {
		return identity, nil, err
	}
	from, changes := consumer.Offsets{}, newMoves(identity)
	for p, isMine := range owned {
		row, found := stored.rows[p]
		if found && !isMine {
			continue
		}
		offset, err := c.startOffset(ctx, p, chooseStart(p, identity, stored, commits[p]))
		switch {
		case err != nil:
			return identity, nil, err
		case !found:
			changes.add(p, nil, offset)
		case row != storedOffset{identity.TopicIDs[p.Topic], offset}:
			changes.add(p, &row.next, offset)
		}
		if isMine {
			from[p] = offset
		}
	}
	return identity, from, db.do(ctx, func(ctx context.Context) error { return changes.store(ctx, db.conn, c.cfg.Inbox.Consumer) })
}

func (c *copier) startOffset(ctx context.Context, p consumer.Partition, s start) (int64, error) {
	if s.warning != "" {
		slog.Warn(s.warning, "topic", p.Topic, "partition", p.Index, "offset", s.offset)
	}
	if !s.unproven {
		return s.offset, nil
	}
	earliest, err := consumer.Earliest(ctx, c.client, p)
	return min(s.offset, earliest[p]), err
}
