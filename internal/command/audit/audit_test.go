package audit

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func collect(t *testing.T, s *sorter) (entries []entry) {
	t.Helper()
	if err := s.each(func(e entry) error { entries = append(entries, e); return nil }); err != nil {
		t.Fatal(err)
	}
	return entries
}

func fill(t *testing.T, by ordering, entries []entry) *sorter {
	t.Helper()
	s := &sorter{ordering: by, runLength: 7}
	t.Cleanup(s.close)
	for _, e := range entries {
		if err := s.add(e); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func TestSorterKeepsEveryFieldAcrossRuns(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	s := fill(t, byEvent, nil)
	var want []entry
	for range 100 {
		e := entry{id: strings.Repeat("x", random.IntN(2*runBuffer))}
		digests, numbers := e.digests(), e.numbers()
		for _, number := range append(digests[:], numbers[:]...) {
			*number = int64(random.Uint64())
		}
		if err := s.add(e); err != nil {
			t.Fatal(err)
		}
		want = append(want, e)
		slices.SortFunc(want, func(a, b entry) int { return byEvent.compare(byEvent.withKey(&a), byEvent.withKey(&b)) })
		if !slices.Equal(collect(t, s), want) {
			t.Fatalf("wrong after %d entries", len(want))
		}
	}
}

func TestSorterReportsAFailedWrite(t *testing.T) {
	s := fill(t, byAge, make([]entry, 7))
	s.close()
	for range 7 {
		_ = s.add(entry{})
	}
	if err := s.each(func(entry) error { return nil }); err == nil || !strings.Contains(err.Error(), "TMPDIR") {
		t.Errorf("got %v", err)
	}
}

func TestSorterNamesTheFolderSetting(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir()+"/absent")
	if err := (&sorter{ordering: byAge, runLength: 1}).add(entry{}); err == nil || !strings.Contains(err.Error(), "TMPDIR") {
		t.Errorf("got %v", err)
	}
}

// judged runs sightings of one topic with one partition through the join and the judge, and returns the rows by rank.
func judged(t *testing.T, in topic, entries []entry) []entry {
	t.Helper()
	var joined []entry
	join := joiner{emit: func(e entry) error { joined = append(joined, e); return nil }}
	if err := fill(t, byEvent, entries).each(join.add); err != nil {
		t.Fatal(err)
	}
	_ = join.finish()
	j, rows := judge{topics: []*topic{&in}, ordered: true, skew: join.skew}, collect(t, fill(t, byKey, joined))
	for i := range rows {
		j.judge(&rows[i])
	}
	return collect(t, fill(t, byAge, slices.DeleteFunc(rows, func(e entry) bool { return e.source != fromTable })))
}

func entryOf(from source, id, key int) entry {
	return entry{source: from, event: digestOf([]byte(strconv.Itoa(id))), key: digestOf([]byte(strconv.Itoa(key)))}
}

func rowOf(id, key, rank int, time int64) entry {
	e := entryOf(fromTable, id, key)
	e.rank, e.time, e.flags = int64(rank), time, confirmed
	return e
}

func recordOf(id, key, offset int, time int64) entry {
	e := entryOf(fromKafka, id, key)
	e.offset, e.time = int64(offset), time
	return e
}

func TestVerdictsAgreeWithADirectReading(t *testing.T) {
	const events, keys = 24, 4
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var entries []entry
		var partition []int
		for id := range events {
			entries = append(entries, rowOf(id, id%keys, id+1, 1))
			for range random.IntN(3) {
				partition = slices.Insert(partition, max(len(partition)-random.IntN(8), 0), id)
			}
		}
		for offset, id := range partition {
			entries = append(entries, recordOf(id, id%keys, offset, 1))
		}
		for id, got := range judged(t, topic{logs: []log{{}}}, entries) {
			want, first := Published, slices.Index(partition, id)
			if first < 0 {
				want = Missing
			} else if slices.ContainsFunc(partition[:first], func(other int) bool { return other > id && other%keys == id%keys }) {
				want = OutOfOrder
			}
			copies := len(slices.DeleteFunc(slices.Clone(partition), func(other int) bool { return other != id }))
			if got.verdict != want || got.copies != int64(copies) {
				t.Fatalf("seed %d: event %d of %v is %s with %d copies", seed, id, partition, verdictWords[got.verdict].label, got.copies)
			}
		}
	}
}

func TestVerdictsAtTheEdges(t *testing.T) {
	whole, trimmed := topic{logs: []log{{}}}, topic{logs: []log{{logStartTime: 1000}}, keptSince: always}
	for name, c := range map[string]struct {
		in      topic
		entries []entry
		want    []Verdict
	}{
		"rows that share an id need a record each": {
			whole, []entry{rowOf(1, 1, 1, 5), rowOf(1, 1, 2, 5), recordOf(1, 1, 0, 5)}, []Verdict{Published, Missing},
		},
		"a database clock that runs ahead makes no loss of an expired event": {
			trimmed, []entry{rowOf(1, 1, 1, 1400), rowOf(2, 1, 2, 1500), recordOf(2, 1, 9, 1000), rowOf(3, 1, 3, 1600)},
			[]Verdict{Expired, Published, Missing},
		},
		"the replay of an expired event is not out of order": {
			trimmed, []entry{rowOf(1, 1, 1, 900), rowOf(2, 1, 2, 1000), recordOf(2, 1, 9, 1000), recordOf(1, 1, 10, 2000)},
			[]Verdict{Published, Published},
		},
		"a row without a time may have expired": {trimmed, []entry{rowOf(1, 1, 1, 0)}, []Verdict{Unknown}},
		"a record past the range supersedes, and one before it does not": {
			topic{logs: []log{{}}, compacted: true}, []entry{rowOf(1, 1, 1, 50), recordOf(8, 1, 1, 60), rowOf(2, 2, 2, 50), recordOf(9, 2, 0, 40)},
			[]Verdict{Compacted, Missing},
		},
	} {
		var got []Verdict
		for _, row := range judged(t, c.in, c.entries) {
			got = append(got, row.verdict)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestSorterHoldsFewLongIDsInMemory(t *testing.T) {
	const count, size = 40, 1 << 20
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	s, before, visited := newSorter(byAge), heap(), 0
	defer s.close()
	for rank := range int64(count) {
		if err := s.add(entry{rank: rank, id: strings.Repeat("x", size)}); err != nil {
			t.Fatal(err)
		}
	}
	err := s.each(func(e entry) error {
		if visited++; len(e.id) != size {
			t.Errorf("an id has %d bytes", len(e.id))
		}
		if visited == 1 && heap()-before > 4*runIDBytes {
			t.Errorf("the sorter holds %d MiB", (heap()-before)>>20)
		}
		return nil
	})
	if err != nil || visited != count {
		t.Errorf("visited %d entries: %v", visited, err)
	}
}
