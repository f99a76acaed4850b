package audit

import (
	"container/heap"
	"errors"
	"io"
)

// run gives sorted entries one at a time.
type run interface {
	// next gives the entry, perhaps without its id, or io.EOF.
	next(*entry) error
	// complete adds the id to that entry. It must be called before the next one is asked for.
	complete(entry) (entry, error)
}

// merge visits the entries of all runs in order.
func merge(by ordering, runs []run, visit func(entry) error) error {
	pending := &heads{ordering: by}
	for _, from := range runs {
		first := new(entry)
		if err := from.next(first); err == nil {
			heap.Push(pending, head{by.place(first), from})
		} else if !errors.Is(err, io.EOF) {
			return err
		}
	}
	for pending.Len() > 0 {
		least := &pending.list[0]
		whole, err := least.complete(*least.entry)
		if err == nil {
			err = visit(whole)
		}
		if err != nil {
			return err
		}
		switch err := least.next(least.entry); {
		case err == nil:
			least.placed = by.place(least.entry)
			heap.Fix(pending, 0)
		case errors.Is(err, io.EOF):
			heap.Pop(pending)
		default:
			return err
		}
	}
	return nil
}

// head is a run's first entry that has not been visited.
type head struct {
	placed
	run
}

// heads is a heap.
type heads struct {
	ordering
	list []head
}

func (h *heads) Len() int           { return len(h.list) }
func (h *heads) Less(i, j int) bool { return h.compare(h.list[i].placed, h.list[j].placed) < 0 }
func (h *heads) Swap(i, j int)      { h.list[i], h.list[j] = h.list[j], h.list[i] }
func (h *heads) Push(added any)     { h.list = append(h.list, added.(head)) }

func (h *heads) Pop() any {
	last := h.list[len(h.list)-1]
	h.list = h.list[:len(h.list)-1]
	return last
}
