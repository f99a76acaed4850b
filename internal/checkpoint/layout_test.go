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
		now := Layout{Database: 1, Table: 1, Shapes: []Shape{nil}, Read: map[string]int16{}}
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
		if got := layoutOf(c.before).ReplacedColumn(layoutOf(c.now), func(name string) bool { return name == "header" }); got != c.want {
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
