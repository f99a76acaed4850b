package group

import (
	"fmt"
	"testing"

	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
)

func TestEachPartitionGoesToOneMemberThatReadsItsTopic(t *testing.T) {
	p := assignor{
		subscriptions: map[string][]string{"old": {"a", "b"}, "new": {"a", "b", "c"}},
		partitions:    []consumer.Partition{{Topic: "a"}, {Topic: "b"}, {Topic: "c"}, {Topic: "c", Index: 1}},
	}
	assignments := p.encode()
	if len(assignments) != 2 {
		t.Fatal(assignments)
	}
	want := map[string]string{"new": "map[a:[0] c:[0 1]]", "old": "map[b:[0]]"}
	for _, assignment := range assignments {
		share, err := decodeAssignment(assignment.Assignment)
		if got := fmt.Sprint(consumer.ByTopic(share)); err != nil || got != want[assignment.MemberID] {
			t.Errorf("%s has %s, %v; want %s", assignment.MemberID, got, err, want[assignment.MemberID])
		}
	}
}
