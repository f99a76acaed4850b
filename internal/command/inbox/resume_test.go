package inbox

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
	"github.com/outbox-relay/outbox-relay/internal/kafka/group"
)

func TestAPartitionNeverStartsPastWhatTheDatabaseHas(t *testing.T) {
	p, topic := consumer.Partition{Topic: "a"}, map[string]bool{"a": true}
	atTen := func(topicID string) storedOffsets {
		return storedOffsets{rows: map[consumer.Partition]storedOffset{p: {topicID, 10}}, here: topic}
	}
	ours := func(offset int64) group.Commit { return group.Commit{Offset: offset, ByMember: true} }
	foreign := func(offset int64) group.Commit { return group.Commit{Offset: offset} }
	for name, c := range map[string]struct {
		stored         storedOffsets
		commit         group.Commit
		offset         int64
		maybeRecreated bool
	}{
		"the first start":                    {storedOffsets{}, foreign(-1), oldest, false},
		"the first start of a group":         {storedOffsets{}, foreign(7), 7, false},
		"a restore from before the first":    {storedOffsets{}, ours(7), oldest, false},
		"another cluster":                    {storedOffsets{elsewhere: topic}, foreign(7), oldest, false},
		"a new partition":                    {storedOffsets{here: topic}, foreign(-1), 0, false},
		"a crash before the group's commit":  {atTen("id"), ours(7), 10, false},
		"a restore":                          {atTen("id"), ours(20), 10, false},
		"an expired group":                   {atTen("id"), foreign(-1), 10, false},
		"no group, and no id to tell it by":  {atTen(""), foreign(-1), 10, true},
		"brokers that have begun to give id": {atTen(""), ours(10), 10, false},
		"a reset back":                       {atTen("id"), foreign(7), 7, false},
		"a reset forward":                    {atTen("id"), foreign(20), 10, false},
		"a topic made again":                 {atTen("earlier"), ours(10), 0, false},
	} {
		got := chooseStart(p, consumer.Identity{TopicIDs: map[string]string{"a": "id"}}, c.stored, c.commit)
		if got.offset != c.offset || got.maybeRecreated != c.maybeRecreated {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
