package audit

import (
	"bufio"
	"container/heap"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

const (
	runEntries = 1 << 16
	runBuffer  = 16 << 10
)

// sorter sorts any number of entries in little memory: it keeps sorted runs in a temporary file, and merges them.
type sorter struct {
	compare func(a, b *entry) int
	// runLength is how many entries stay in memory. Fewer than that need no file.
	runLength int
	latest    []*entry
	file      *os.File
	// ends holds the position at which each run ends.
	ends []int64
}

func newSorter(compare func(a, b *entry) int) *sorter {
	return &sorter{compare: compare, runLength: runEntries}
}

func (s *sorter) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}

func (s *sorter) add(e entry) error {
	if s.latest = append(s.latest, &e); len(s.latest) < s.runLength {
		return nil
	}
	if err := s.spill(); err != nil {
		return fmt.Errorf("sort in a temporary file: %w: set TMPDIR to a folder with room, or narrow the time range", err)
	}
	return nil
}

func (s *sorter) spill() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "outbox-relay-"); err != nil {
			return err
		}
		// Without a name, the file goes when the process does, however that ends.
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	slices.SortFunc(s.latest, s.compare)
	out := bufio.NewWriterSize(s.file, runBuffer)
	for _, e := range s.latest {
		// A failed write shows again in Flush.
		_, _ = out.Write(e.appendTo(out.AvailableBuffer()))
	}
	if err := out.Flush(); err != nil {
		return err
	}
	end, err := s.file.Seek(0, io.SeekCurrent)
	s.latest, s.ends = nil, append(s.ends, end)
	return err
}

// each visits all entries in order. More may be added afterwards, and visited again with these.
func (s *sorter) each(visit func(entry) error) error {
	merging := &merge{compare: s.compare}
	for _, r := range s.runs() {
		if err := r.next(&r.head); err == nil {
			heap.Push(merging, r)
		} else if !errors.Is(err, io.EOF) {
			return err
		}
	}
	for merging.Len() > 0 {
		first := merging.runs[0]
		if err := visit(first.head); err != nil {
			return err
		}
		switch err := first.next(&first.head); {
		case err == nil:
			heap.Fix(merging, 0)
		case errors.Is(err, io.EOF):
			heap.Pop(merging)
		default:
			return err
		}
	}
	return nil
}

func (s *sorter) runs() []*run {
	slices.SortFunc(s.latest, s.compare)
	rest := s.latest
	runs := []*run{{next: func(e *entry) error {
		if len(rest) == 0 {
			return io.EOF
		}
		*e, rest = *rest[0], rest[1:]
		return nil
	}}}
	var start int64
	for _, end := range s.ends {
		in := bufio.NewReaderSize(io.NewSectionReader(s.file, start, end-start), runBuffer)
		runs, start = append(runs, &run{next: func(e *entry) error { return e.readFrom(in) }}), end
	}
	return runs
}

type run struct {
	head entry
	next func(*entry) error
}

// merge is a heap of runs by their heads.
type merge struct {
	compare func(a, b *entry) int
	runs    []*run
}

func (m *merge) Len() int           { return len(m.runs) }
func (m *merge) Less(i, j int) bool { return m.compare(&m.runs[i].head, &m.runs[j].head) < 0 }
func (m *merge) Swap(i, j int)      { m.runs[i], m.runs[j] = m.runs[j], m.runs[i] }
func (m *merge) Push(r any)         { m.runs = append(m.runs, r.(*run)) }

func (m *merge) Pop() any {
	last := m.runs[len(m.runs)-1]
	m.runs = m.runs[:len(m.runs)-1]
	return last
}
