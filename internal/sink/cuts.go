package sink

import (
	"cmp"
	"slices"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// recordOverhead is about what a batch adds to each record.
const recordOverhead = 16

// cut is a place between two records at which a transaction may end.
type cut struct {
	// end is the ordinal of the record after it, and position belongs to the one before.
	end      uint64
	position event.Position
	// size counts the bytes since the previous cut.
	size int
}

// cuts divides the records that are not committed yet into runs, each small enough for one transaction.
type cuts struct {
	// made are in order. A cut stays until its records are committed.
	made []cut
	// next gathers the records after them.
	next      cut
	sizeLimit int
}

func (c *cuts) gather(size int, position event.Position, end uint64) {
	if c.next.size > 0 && c.next.size+size > c.sizeLimit {
		c.cutNow()
	}
	c.next = cut{end, position, c.next.size + size + recordOverhead}
}

func (c *cuts) cutNow() {
	if c.next.size > 0 {
		c.made, c.next = append(c.made, c.next), cut{}
	}
}

// take joins as many of the first runs as fit into one transaction. There must be a record.
func (c *cuts) take() cut {
	size, count := 0, 0
	for {
		if count == len(c.made) && size+c.next.size <= c.sizeLimit || len(c.made) == 0 {
			c.cutNow()
		}
		if count == len(c.made) || count > 0 && size+c.made[count].size > c.sizeLimit {
			break
		}
		size, count = size+c.made[count].size, count+1
	}
	c.made = c.made[count-1:]
	c.made[0].size = size
	return c.made[0]
}

// finish forgets the run that take returned.
func (c *cuts) finish() { c.made = c.made[1:] }

// separates reports whether a cut lies between two records, which then may not share a batch.
func (c *cuts) separates(earlier, later uint64) bool {
	if len(c.made) == 0 || earlier >= c.made[len(c.made)-1].end {
		return false
	}
	i, _ := slices.BinarySearchFunc(c.made, earlier+1, func(c cut, ordinal uint64) int { return cmp.Compare(c.end, ordinal) })
	return c.made[i].end <= later
}
