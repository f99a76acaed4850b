package bed

import "testing"

func TestCheckerCounts(t *testing.T) {
	a1, a2, a3 := Event{ID: "a1", Key: "a"}, Event{ID: "a2", Key: "a"}, Event{ID: "a3", Key: "a"}
	b1 := Event{ID: "b1", Key: "b"}
	ledger := Ledger{a1: 1, a2: 2, a3: 3, b1: 1}
	for name, test := range map[string]struct {
		arrivals []Event
		want     Counts
	}{
		"keys may interleave":         {[]Event{a1, a2, b1, a3}, Counts{}},
		"nothing arrives":             {nil, Counts{Lost: 4}},
		"a hole is no reordering":     {[]Event{a1, a3, b1}, Counts{Lost: 1}},
		"a repeat hides no loss":      {[]Event{a1, a2, a2, b1}, Counts{Lost: 1, Repeated: 1}},
		"late repeats keep the order": {[]Event{a1, a2, a1, a2, a3, b1, a1}, Counts{Repeated: 3}},
		"one overtakes two":           {[]Event{a3, a1, a2, b1}, Counts{Reordered: 2}},
		"a resend repairs no order":   {[]Event{a2, a1, a2, a3, b1}, Counts{Reordered: 1, Repeated: 1}},
		"a rolled-back event":         {[]Event{a1, {ID: "x", Key: "a"}, a2, a3, b1}, Counts{Invented: 1}},
		"a repeat with other bytes":   {[]Event{a1, a2, a3, b1, {ID: "b1", Key: "b", Digest: [16]byte{1}}}, Counts{Invented: 1}},
		"the wrong key":               {[]Event{a1, a2, a3, {ID: "b1", Key: "a"}}, Counts{Lost: 1, Invented: 1}},
		"the wrong topic":             {[]Event{a1, a2, a3, {ID: "b1", Key: "b", Topic: "other"}}, Counts{Lost: 1, Invented: 1}},
	} {
		checker := NewChecker(ledger)
		for _, event := range test.arrivals {
			checker.Arrive(event, 0)
		}
		test.want.Committed = len(ledger)
		if got := checker.Finish(); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestCheckerFindsNoOrderAcrossPartitions(t *testing.T) {
	first, second := Event{ID: "1", Key: "a"}, Event{ID: "2", Key: "a"}
	checker := NewChecker(Ledger{first: 1, second: 2})
	checker.Arrive(first, 0)
	checker.Arrive(second, 1)
	if got, want := checker.Finish(), (Counts{Committed: 2, Reordered: 1}); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
