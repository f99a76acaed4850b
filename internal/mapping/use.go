package mapping

import (
	"slices"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// Use says what the mapping needs a column for. Records without a key have no order to keep.
func (m *Mapping) Use(column string) event.Use {
	switch key := m.options.Columns.Key; {
	case key != "" && (column == key || slices.Contains(m.topic.inputs, column)):
		return event.ForOrder
	case slices.Contains(m.Columns(), column):
		return event.ForContent
	default:
		return event.Unused
	}
}
