package table

import "github.com/outbox-relay/outbox-relay/internal/event"

// Uses says what the mapping needs each column of some rows for, under its name then or now.
func (t *Table) Uses(columns []event.Column) []event.Use {
	uses := make([]event.Use, len(columns))
	for i, column := range columns {
		now, _ := t.numbered(column.Number)
		uses[i] = max(t.mapping.Use(column.Name), t.mapping.Use(now.Name))
	}
	return uses
}
