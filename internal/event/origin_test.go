package event

import (
	"testing"
	"time"
)

func TestPositionCoversOnlyItsOwnPast(t *testing.T) {
	mark := Position{Generation: 7, Timeline: 1, Commit: 500, Ordinal: 3, Sent: 2000}
	for name, c := range map[string]struct {
		change func(*Origin)
		want   bool
	}{
		"the same event":         {func(*Origin) {}, true},
		"an earlier transaction": {func(o *Origin) { o.Position.Commit, o.Position.Ordinal = 400, 9 }, true},
		"the next row":           {func(o *Origin) { o.Position.Ordinal++ }, false},
		"a later transaction":    {func(o *Origin) { o.Position.Commit, o.Position.Ordinal = 600, 1 }, false},
		"another generation":     {func(o *Origin) { o.Position.Generation++ }, false},
		"another timeline":       {func(o *Origin) { o.Position.Timeline++ }, false},
		"an LSN used again":      {func(o *Origin) { o.Committed = time.UnixMicro(3000) }, false},
	} {
		origin := Origin{Committed: time.UnixMicro(1000), Position: mark}
		if c.change(&origin); mark.Covers(origin) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
	if (Position{}).Covers(Origin{}) {
		t.Error("no position covers an event without one")
	}
}
