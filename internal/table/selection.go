package table

import (
	"fmt"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/mapping"
)

// CreatedInSQL is a condition for the rows from since up to but excluding until. A zero time sets no bound.
func (t *Table) CreatedInSQL(since, until time.Time) string {
	condition := checkpoint.Everything
	if !since.IsZero() {
		condition += fmt.Sprintf(" AND %s >= '%s'", t.CreatedSQL(), since.UTC().Format(time.RFC3339Nano))
	}
	if !until.IsZero() {
		condition += fmt.Sprintf(" AND %s < '%s'", t.CreatedSQL(), until.UTC().Format(time.RFC3339Nano))
	}
	return condition
}

// Keys turns keys as a person types them into records' keys. The rows of those keys meet the condition, and others may.
func (t *Table) Keys(mapper *mapping.Mapper, typed ...string) (keys [][]byte, condition string, err error) {
	var column Column
	if t.outbox.KeyMember == "" {
		column, _ = t.Column(t.outbox.Columns.Key)
	}
	keys, values := make([][]byte, len(typed)), make([]string, len(typed))
	for i := range typed {
		if values[i], err = column.Canonical(typed[i]); err != nil {
			return nil, "", err
		}
		if keys[i], err = mapper.Key(values[i]); err != nil {
			return nil, "", err
		}
	}
	return keys, column.MayBeSQL(values...), nil
}
