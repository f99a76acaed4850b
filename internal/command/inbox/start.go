package inbox

import (
	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
	"github.com/outbox-relay/outbox-relay/internal/kafka/group"
)

// oldest starts at the oldest record that Kafka has. Unlike offset 0, it takes no earlier record for a loss.
const oldest = -1

// start is where the copying of a partition begins.
type start struct {
	offset int64
	// unproven is set if the offset may belong to an earlier topic of the name. Then the oldest record is the start,
	// unless it lies beyond the offset.
	unproven bool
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
		return start{offset: row.next, unproven: row.topicID == "" || identity.TopicIDs[p.Topic] == ""}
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
		// A topic's partitions get their rows together, so this one was added since, and all its records are owed.
		return start{offset: 0}
	case stored.elsewhere[p.Topic]:
		return start{offset: oldest, warning: "the topic was copied from another cluster so far; copying this one's from its oldest record"}
	case commit.ByMember:
		return start{offset: oldest, warning: "the database lacks the offset that it had, as after a restore; copying again from the oldest record"}
	default:
		return start{offset: max(commit.Offset, oldest)}
	}
}
