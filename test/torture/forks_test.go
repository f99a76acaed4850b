package torture

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// arrivals visits what has arrived somewhere, in order within each partition.
type arrivals func(arrive func(event bed.Event, partition int32))

// nearFork holds the events that an abandoned history had committed after its last sure checkpoint before the fork,
// each with the number of such histories. Those that the ledger lacks were lost with the database.
type nearFork map[bed.Event]int

// check hands the checker every arrival that no fork explains, and counts the others. A fork explains an event that was
// lost with the database and, with repeatsAtForks, one more copy of an event that survived.
func (n nearFork) check(checker *bed.Checker, all arrivals, ledger bed.Ledger, allowed repeats) (lostWithDatabase, sentAgain int) {
	copies := map[bed.Event]int{}
	all(func(event bed.Event, partition int32) {
		forks, earlier := n[event], copies[event]
		if forks > 0 {
			copies[event]++
		}
		switch _, survived := ledger[event]; {
		case forks > 0 && !survived && (earlier == 0 || allowed == anyRepeats):
			lostWithDatabase++
		case survived && allowed == repeatsAtForks && 0 < earlier && earlier <= forks:
			sentAgain++
		default:
			checker.Arrive(event, partition)
		}
	})
	return lostWithDatabase, sentAgain
}

// repeats says which copies of an event may follow its first.
type repeats int

const (
	noRepeats repeats = iota
	repeatsAtForks
	anyRepeats
)

func TestAForkExcusesNoMoreThanItExplains(t *testing.T) {
	// Events a and b survive the fork and x does not. Event c is written after it, and y never.
	ledger := bed.Ledger{{ID: "a"}: 1, {ID: "b"}: 2, {ID: "c"}: 3}
	near := nearFork{{ID: "a"}: 1, {ID: "b"}: 1, {ID: "x"}: 1}
	for _, c := range []struct {
		arrived string
		allowed repeats
		want    bed.Counts
	}{
		{"abc", noRepeats, bed.Counts{}},
		{"abxc", noRepeats, bed.Counts{}},
		{"abxabc", repeatsAtForks, bed.Counts{}},
		{"abxxc", anyRepeats, bed.Counts{}},
		{"abxabc", noRepeats, bed.Counts{Repeated: 2}},
		{"aaabcc", repeatsAtForks, bed.Counts{Repeated: 2}},
		{"abxxc", repeatsAtForks, bed.Counts{Invented: 1}},
		{"abyc", anyRepeats, bed.Counts{Invented: 1}},
		{"axc", anyRepeats, bed.Counts{Lost: 1}},
		{"bxabc", repeatsAtForks, bed.Counts{Reordered: 1}},
	} {
		all := func(arrive func(bed.Event, int32)) {
			for _, id := range c.arrived {
				arrive(bed.Event{ID: string(id)}, 0)
			}
		}
		checker := bed.NewChecker(ledger)
		near.check(checker, all, ledger, c.allowed)
		if c.want.Committed = len(ledger); checker.Finish() != c.want {
			t.Errorf("%s with repeats %d: want %s, got %v", c.arrived, c.allowed, c.want, checker.Examples)
		}
	}
}
