package audit

import (
	"bufio"
	"cmp"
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

// ordering sorts entries by one number first. That settles most comparisons without a look at the entries.
type ordering struct {
	lead func(*entry) int64
	ties func(a, b *entry) int
}

// placed is an entry with its leading number.
type placed struct {
	lead int64
	*entry
}

func (o ordering) place(e *entry) placed { return placed{o.lead(e), e} }

func (o ordering) compare(a, b placed) int {
	if a.lead != b.lead {
		return cmp.Compare(a.lead, b.lead)
	}
	return o.ties(a.entry, b.entry)
}

func (o ordering) sorted(entries []entry) []placed {
	sorted := make([]placed, len(entries))
	for i := range entries {
		sorted[i] = o.place(&entries[i])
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
	out := bufio.NewWriterSize(s.file, writeBuffer)
	for _, e := range s.sorted(s.previous) {
		// A failed write shows again in Flush.
		_, _ = out.Write(e.appendTo(out.AvailableBuffer()))
	}
	if err := out.Flush(); err != nil {
		return err
	}
	end, err := s.file.Seek(0, io.SeekCurrent)
	s.ends = append(s.ends, end)
	return err
}

// each visits all entries in order. More may be added afterwards, and visited again with these.
func (s *sorter) each(visit func(entry) error) error {
	if err := s.writing.Wait(); err != nil {
		return explainFile(err)
	}
	return merge(s.ordering, s.runs(), visit)
}

func (s *sorter) runs() []run {
	runs := []run{&memoryRun{s.sorted(s.latest)}}
	var start int64
	for _, end := range s.ends {
		in := bufio.NewReaderSize(io.NewSectionReader(s.file, start, end-start), runBuffer)
		runs, start = append(runs, &fileRun{in: in}), end
	}
	return runs
}

type memoryRun struct{ rest []placed }

func (r *memoryRun) next(e *entry) error {
	if len(r.rest) == 0 {
		return io.EOF
	}
	*e, r.rest = *r.rest[0].entry, r.rest[1:]
	return nil
}

func (*memoryRun) complete(e entry) (entry, error) { return e, nil }

// fileRun leaves an id in the file until its entry's turn, as every run has an entry waiting.
type fileRun struct {
	in       *bufio.Reader
	idLength uint64
}

func (r *fileRun) next(e *entry) (err error) {
	r.idLength, err = e.readHead(r.in)
	return err
}

func (r *fileRun) complete(e entry) (entry, error) {
	id := make([]byte, r.idLength)
	_, err := io.ReadFull(r.in, id)
	e.id = string(id)
	return e, err
}
