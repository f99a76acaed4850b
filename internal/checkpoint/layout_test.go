package checkpoint

import (
	"slices"
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// layoutOf numbers the columns of each shape by their place. A dash is a dropped column. All of the last shape is read.
func layoutOf(shapes ...string) (layout Layout) {
	for _, names := range shapes {
		now := Layout{Database: 1, Table: 1, Shapes: []Shape{nil}, Read: map[string]int16{}, Optional: []string{"header"}}
		for i, name := range strings.Fields(names) {
			if name != "-" {
				now.Shapes[0], now.Read[name] = append(now.Shapes[0], Column{Number: int16(i + 1), Name: name}), int16(i+1)
			}
		}
		layout = layout.Then(now)
	}
	return layout
}

func TestStreamedColumnsAreNumbered(t *testing.T) {
	for name, c := range map[string]struct {
		layout   Layout
		streamed string
		want     []int16
	}{
		"a stored shape":                {layoutOf("id - body", "id - payload tenant"), "id body", []int16{1, 3}},
		"a name that has passed on":     {layoutOf("id body", "id old body"), "id body", []int16{1, 2}},
		"a shape between two":           {layoutOf("id - body", "id - payload tenant"), "id body tenant", []int16{1, 3, 4}},
		"a name that no relay saw":      {layoutOf("id payload tenant"), "id body tenant", []int16{1, 2, 3}},
		"such a name after a drop":      {layoutOf("id - payload"), "id body", []int16{1, 0}},
		"a place that another one fits": {layoutOf("id payload"), "id body payload", []int16{1, 0, 2}},
	} {
		var streamed []event.Column
		for _, name := range strings.Fields(c.streamed) {
			streamed = append(streamed, event.Column{Name: name})
		}
		if got := c.layout.Numbers(streamed); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestReplacedColumn(t *testing.T) {
	for _, c := range []struct{ before, now, want string }{
		{"id payload", "id payload", ""},
		{"id payload", "id body", ""},
		{"id payload", "id payload header", ""},
		{"id payload", "id - payload", "payload"},
		{"id payload", "id - body", "body"},
		{"id header", "id - header", "header"},
		{"", "id - payload", ""},
	} {
		var got string
		for _, replaced := range layoutOf(c.before).Replacements(layoutOf(c.now), Origin()) {
			got += replaced.Name
		}
		if got != c.want {
			t.Errorf("from %q to %q: got %q, want %q", c.before, c.now, got, c.want)
		}
	}
}

func TestShapesAreBoundedAndBelongToOneTable(t *testing.T) {
	var shapes []string
	for i := range 3 * keptShapes {
		shapes = append(shapes, "id "+strings.Repeat("x", i+1))
	}
	layout := layoutOf(shapes...)
	if len(layout.Shapes) != keptShapes || len(layoutOf("id", "id").Shapes) != 1 {
		t.Errorf("%d shapes are kept", len(layout.Shapes))
	}
	other := layoutOf("id")
	other.Table++
	if got := layout.Then(other); len(got.Shapes) != 1 {
		t.Errorf("another table has inherited shapes: %v", got.Shapes)
	}
}

func TestAnAddedColumnIsRememberedUntilTheOlderRowsAreSent(t *testing.T) {
	mapped, unmapped := layoutOf("id payload body"), layoutOf("id payload body")
	delete(unmapped.Read, "body")
	stored := layoutOf("id payload").Advance(unmapped, Snapshot{Xmax: 100}).Advance(unmapped, Snapshot{Xmax: 200})
	if got := stored.Replacements(mapped, Snapshot{Xmax: 150, Running: []int64{99}}); !slices.Equal(got, []Replacement{{"body", 100, true}}) {
		t.Errorf("with an older row unsent: %v", got)
	}
	if got := stored.Replacements(mapped, Snapshot{Xmax: 100}); got != nil {
		t.Errorf("with the older rows sent: %v", got)
	}
	if got := stored.Advance(mapped, Snapshot{Xmax: 300}).Replacements(mapped, Origin()); got != nil {
		t.Errorf("once the column is relied on: %v", got)
	}
}

func TestOnlyAChangeThatRewritesExplainsANewToastTable(t *testing.T) {
	varchar := func(number int16, length int32) Column {
		return Column{Number: number, Type: varcharOID, Modifier: length}
	}
	before := Layout{Shapes: []Shape{{varchar(1, 50), varchar(2, 50)}}, Toast: map[uint32]uint32{1: 10}}
	for name, c := range map[string]struct {
		shape    Shape
		unlogged bool
	}{
		"no change":       {before.Shape(), true},
		"dropped":         {Shape{varchar(1, 50)}, true},
		"added":           {Shape{varchar(1, 50), varchar(3, 50)}, true},
		"widened":         {Shape{varchar(1, 90), {Number: 2, Type: textOID, Modifier: -1}}, true},
		"added, computed": {Shape{varchar(1, 50), varchar(4, 50)}, false},
		"narrowed":        {Shape{varchar(1, 20)}, false},
		"another type":    {Shape{{Number: 1, Type: 2950, Modifier: -1}}, false},
	} {
		now := Layout{Shapes: []Shape{c.shape}, Computed: []int16{2, 4}, Toast: map[uint32]uint32{1: 11}}
		if got := before.MayHaveBeenUnlogged(now); got != c.unlogged {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
