package checkpoint

import (
	"slices"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// These are the OIDs of Postgres's own types.
const textOID, varcharOID = 25, 1043

// Shape is the columns that a table had at some time, in order.
type Shape []Column

// Column is a column of a Shape. Its number is its attnum, and its type the declared one.
type Column struct {
	Number    int16  `json:"number"`
	Name      string `json:"name"`
	Type      uint32 `json:"type"`
	Modifier  int32  `json:"modifier"`
	Generated bool   `json:"generated,omitempty"`
}

// holdsAsIs reports whether the column has its former type, or a wider text type, which takes no rewrite.
func (c Column) holdsAsIs(former Column) bool {
	isText := func(c Column) bool { return c.Type == textOID || c.Type == varcharOID }
	if isText(c) && isText(former) {
		return c.Modifier < 0 || former.Modifier >= 0 && c.Modifier >= former.Modifier
	}
	return c.Type == former.Type && c.Modifier == former.Modifier
}

func (s Shape) find(is func(Column) bool) (Column, bool) {
	if i := slices.IndexFunc(s, is); i >= 0 {
		return s[i], true
	}
	return Column{}, false
}

// Named finds a column by its name.
func (s Shape) Named(name string) (Column, bool) {
	return s.find(func(c Column) bool { return c.Name == name })
}

// Numbered finds a column by its number.
func (s Shape) Numbered(number int16) (Column, bool) {
	return s.find(func(c Column) bool { return c.Number == number })
}

// Numbers gives the number of each column of a Relation message, which has none, or zero where that is not known.
func (l Layout) Numbers(streamed []event.Column) []int16 {
	numbers := make([]int16, len(streamed))
	for _, shape := range slices.Backward(l.Shapes) {
		sent := slices.DeleteFunc(slices.Clone(shape), func(c Column) bool { return c.Generated })
		if slices.EqualFunc(sent, streamed, func(a Column, b event.Column) bool { return a.Name == b.Name && a.Type == b.Type }) {
			for i, column := range sent {
				numbers[i] = column.Number
			}
			return numbers
		}
	}
	// The table had this shape only while no relay looked.
	for _, shape := range l.Shapes {
		for i := range streamed {
			if column, found := shape.Named(streamed[i].Name); found {
				numbers[i] = column.Number
			}
		}
	}
	for i := range numbers {
		if numbers[i] == 0 && (i == 0 || numbers[i-1] != 0) {
			numbers[i] = l.following(numbers[:i], streamed[i].Type, numbers[i:])
		}
	}
	return numbers
}

// following identifies a column by its place. Numbers are handed out in order and never used again,
// so if the next one is still in use, its column came straight after the last of those before.
func (l Layout) following(before []int16, columnType uint32, after []int16) int16 {
	next := int16(1)
	if len(before) > 0 {
		next += before[len(before)-1]
	}
	if column, found := l.Shape().Numbered(next); found && !column.Generated && column.Type == columnType && !slices.Contains(after, next) {
		return next
	}
	return 0
}
