package batch

import (
	"cmp"
	"iter"
	"slices"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// Drain merges queues of batches, each in the order of its ordinals, into that order. It releases each batch that it
// has read, so moving the records elsewhere takes little more memory than they had. A record is valid until the next.
func Drain(topic string, queues [][]*Batch) iter.Seq2[Entry, *event.Record] {
	type head struct {
		entry  Entry
		record *event.Record
		next   func() (Entry, *event.Record, bool)
	}
	return func(yield func(Entry, *event.Record) bool) {
		// The lowest ordinal comes last.
		var heads []*head
		advance := func(h *head) {
			var ok bool
			if h.entry, h.record, ok = h.next(); ok {
				at, _ := slices.BinarySearchFunc(heads, h, func(a, b *head) int { return cmp.Compare(b.entry.Ordinal, a.entry.Ordinal) })
				heads = slices.Insert(heads, at, h)
			}
		}
		for _, queue := range queues {
			next, stop := iter.Pull2(drainOne(topic, queue))
			defer stop()
			advance(&head{next: next})
		}
		for len(heads) > 0 {
			lowest := heads[len(heads)-1]
			heads = heads[:len(heads)-1]
			if !yield(lowest.entry, lowest.record) {
				return
			}
			advance(lowest)
		}
	}
}

func drainOne(topic string, queue []*Batch) iter.Seq2[Entry, *event.Record] {
	return func(yield func(Entry, *event.Record) bool) {
		for i, b := range queue {
			for entry, record := range b.Records(topic) {
				if !yield(entry, record) {
					return
				}
			}
			b.Release()
			queue[i] = nil
		}
	}
}
