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
func (s *service) resume(ctx context.Context, db *session, mine []consumer.Partition) (consumer.Identity, consumer.Offsets, error) {
	identity, all, err := consumer.Identify(ctx, s.client, consumer.Topics(mine))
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
	commits, err := group.Commits(ctx, s.client, s.member.Group, slices.Collect(maps.Keys(owned)))
	if err != nil {
		return identity, nil, err
	}
	stored, err := db.offsets(ctx, identity.ClusterID)
	if err != nil {
		return identity, nil, err
	}
	from, changes := consumer.Offsets{}, newOffsetUpdate(identity)
	for p, isMine := range owned {
		row, found := stored.rows[p]
		if found && !isMine {
			continue
		}
		offset, err := s.startOffset(ctx, p, chooseStart(p, identity, stored, commits[p]))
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
	return identity, from, changes.store(ctx, db.conn, s.cfg.Inbox.Consumer)
}

func (s *service) startOffset(ctx context.Context, p consumer.Partition, chosen start) (int64, error) {
	if chosen.warning != "" {
		slog.Warn(chosen.warning, "topic", p.Topic, "partition", p.Index, "offset", chosen.offset)
	}
	if !chosen.maybeRecreated {
		return chosen.offset, nil
	}
	earliest, err := consumer.Earliest(ctx, s.client, p)
	return min(chosen.offset, earliest[p]), err
}

// oldest starts at the oldest record that Kafka has. Unlike offset 0, it does not count earlier, deleted records as lost.
const oldest = -1

// start is where the copying of a partition begins.
type start struct {
	offset int64
	// maybeRecreated is set if the offset may belong to an earlier topic of the name. Then the oldest record is the start,
	// unless it lies beyond the offset.
	maybeRecreated bool
	// warning explains a start that an operator may not expect.
	warning string
}

// chooseStart trusts the database over the group. In doubt it starts early, and the marks drop the repeats.
func chooseStart(p consumer.Partition, identity consumer.Identity, stored storedOffsets, commit group.Commit) start {
	row, found := stored.rows[p]
	switch {
	case !found:
		return firstStart(p, stored, commit)
	case identity.Replaces(p.Topic, row.topicID):
		return start{offset: 0, warning: "the topic was deleted and made again; copying the new one from its start"}
	case commit.Offset < 0:
		// Kafka deletes a group's offsets with their topic, which is the only sign of that where topics have no id.
		return start{offset: row.next, maybeRecreated: row.topicID == "" || identity.TopicIDs[p.Topic] == ""}
	case commit.ByMember && commit.Offset > row.next:
		return start{offset: row.next, warning: "the database is behind the group's offset, as after a restore or a failover; copying again from there"}
	case commit.ByMember, commit.Offset == row.next:
		return start{offset: row.next}
	case commit.Offset < row.next:
		return start{offset: commit.Offset, warning: "the group's offset was moved back; copying again from there"}
	default:
		return start{offset: row.next, warning: "something else moved the group's offset forward; going on from the database's, so that nothing is skipped"}
	}
}

// firstStart is for a partition that has no row.
func firstStart(p consumer.Partition, stored storedOffsets, commit group.Commit) start {
	switch {
	case stored.here[p.Topic]:
		// All of a topic's partitions get their rows at once, so this one was added later and must be copied whole.
		return start{offset: 0}
	case stored.elsewhere[p.Topic]:
		return start{offset: oldest, warning: "the topic was copied from another cluster so far; copying this one's from its oldest record"}
	case commit.ByMember:
		return start{offset: oldest, warning: "the database lacks the offset that it had, as after a restore; copying again from the oldest record"}
	default:
		return start{offset: max(commit.Offset, oldest)}
	}
}
