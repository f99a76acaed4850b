package checkpoint

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestParseSnapshot(t *testing.T) {
	for text, want := range map[string]string{
		"10:20:10,14": "10:20:10,14",
		"7:7:":        "7:7:",
		"12:9:":       "12:12:",
	} {
		if got, err := ParseSnapshot(text); err != nil || got.String() != want {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "7", "a:b:"} {
		if _, err := ParseSnapshot(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func drawSnapshot(t *rapid.T) Snapshot {
	xmax := rapid.Int64Range(2, 12).Draw(t, "xmax")
	running := rapid.SliceOfDistinct(rapid.Int64Range(1, xmax-1), rapid.ID).Draw(t, "running")
	slices.Sort(running)
	return Snapshot{xmax, running}
}

func TestSnapshotComparisonsAgreeWithVisibility(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from, to := drawSnapshot(t), drawSnapshot(t)
		for txid := range int64(14) {
			owed := to.Sees(txid) && !from.Sees(txid)
			scanned := txid >= from.Xmax && to.Sees(txid) || slices.Contains(to.Stragglers(from), txid)
			if owed != scanned || owed && from.Covers(to) {
				t.Fatalf("transaction %d: owed %t, scanned %t, covered %t", txid, owed, scanned, from.Covers(to))
			}
		}
		if !from.Covers(from) {
			t.Fatal("a snapshot does not cover itself")
		}
	})
}
