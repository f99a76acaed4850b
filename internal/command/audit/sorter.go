package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	runEntries = 1 << 15
	// runIDBytes ends a run of long ids sooner.
	runIDBytes = 4 << 20
	runBuffer  = 8 << 10
	// writeBuffer can be larger, as only one run is written at a time.
	writeBuffer = 128 << 10
)

// ordering sorts entries by a primary number first, which decides most comparisons without reading the entries.
type ordering struct {
	primary func(*entry) int64
	ties    func(a, b *entry) int
}

// sortable is an entry with its primary number.
type sortable struct {
	primary int64
	*entry
}

func (o ordering) withKey(e *entry) sortable { return sortable{o.primary(e), e} }

func (o ordering) compare(a, b sortable) int {
	if a.primary != b.primary {
		return cmp.Compare(a.primary, b.primary)
	}
	return o.ties(a.entry, b.entry)
}

func (o ordering) sorted(entries []entry) []sortable {
	sorted := make([]sortable, len(entries))
	for i := range entries {
		sorted[i] = o.withKey(&entries[i])
	}
	slices.SortFunc(sorted, o.compare)
	return sorted
}

// sorter sorts any number of entries in little memory: it keeps sorted runs in a temporary file, and merges them.
type sorter struct {
	ordering
	// runLength is how many entries make a run. Fewer than that need no file.
	runLength int
	latest    []entry
	// idBytes is the size of the ids in latest.
	idBytes int

	// writing sorts and writes one run while the next one fills. Until it is awaited, the fields below are its own.
	writing  errgroup.Group
	previous []entry
	file     *os.File
	// ends holds the position at which each run ends.
	ends []int64
}

func newSorter(by ordering) *sorter { return &sorter{ordering: by, runLength: runEntries} }

func (s *sorter) close() {
	if _ = s.writing.Wait(); s.file != nil {
		_ = s.file.Close()
	}
}

func (s *sorter) add(e entry) error {
	s.latest, s.idBytes = append(s.latest, e), s.idBytes+len(e.id)
	if len(s.latest) < s.runLength && s.idBytes < runIDBytes {
		return nil
	}
	return explainFile(s.spill())
}

func explainFile(err error) error {
	if err != nil {
		return fmt.Errorf("sort in a temporary file: %w: set TMPDIR to a folder with room, or narrow the time range", err)
	}
	return nil
}

func (s *sorter) spill() (err error) {
	if err := s.writing.Wait(); err != nil {
		return err
	}
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "outbox-relay-"); err != nil {
			return err
		}
		// Without a name, the file goes when the process does, however that ends.
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	clear(s.previous)
	s.previous, s.latest, s.idBytes = s.latest, s.previous[:0], 0
	s.writing.Go(s.writePrevious)
	return nil
}

func (s *sorter) writePrevious() error {
	if err := s.writeSorted(s.file, s.previous); err != nil {
		return err
	}
	end, err := s.file.Seek(0, io.SeekCurrent)
	s.ends = append(s.ends, end)
	return err
}

func (s *sorter) writeSorted(to io.Writer, entries []entry) error {
	out := bufio.NewWriterSize(to, writeBuffer)
	for _, e := range s.sorted(entries) {
		// A failed write shows again in Flush.
		_, _ = out.Write(e.appendTo(out.AvailableBuffer()))
	}
	return out.Flush()
}

// each visits all entries in order. More may be added afterwards, and visited again with these.
func (s *sorter) each(visit func(entry) error) error {
	var latest bytes.Buffer
	if err := cmp.Or(s.writing.Wait(), s.writeSorted(&latest, s.latest)); err != nil {
		return explainFile(err)
	}
	runs, start := []io.Reader{&latest}, int64(0)
	for _, end := range s.ends {
		runs, start = append(runs, io.NewSectionReader(s.file, start, end-start)), end
	}
	return s.merge(runs, visit)
}

// runHead is the first unvisited entry of a run. Its id, which can be large, is read only when the entry is visited.
type runHead struct {
	sortable
	idLength uint64
	in       *bufio.Reader
}

// merge visits the entries of sorted runs in order.
func (o ordering) merge(runs []io.Reader, visit func(entry) error) error {
	var heads []*runHead // sorted, with the least last
	advance := func(h *runHead) (err error) {
		if h.idLength, err = h.readHead(h.in); errors.Is(err, io.EOF) {
			return nil
		}
		h.sortable = o.withKey(h.entry)
		at, _ := slices.BinarySearchFunc(heads, h, func(a, b *runHead) int { return o.compare(b.sortable, a.sortable) })
		heads = slices.Insert(heads, at, h)
		return err
	}
	for _, run := range runs {
		if err := advance(&runHead{sortable: sortable{entry: new(entry)}, in: bufio.NewReaderSize(run, runBuffer)}); err != nil {
			return err
		}
	}
	for len(heads) > 0 {
		least := heads[len(heads)-1]
		heads = heads[:len(heads)-1]
		e, id := *least.entry, make([]byte, least.idLength)
		if _, err := io.ReadFull(least.in, id); err != nil {
			return err
		}
		e.id = string(id)
		if err := cmp.Or(visit(e), advance(least)); err != nil {
			return err
		}
	}
	return nil
}
