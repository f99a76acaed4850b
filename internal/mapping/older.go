package mapping

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// BindOlder is Bind for rows that were written before a migration. If missingIsNew, the columns that they lack did not
// exist yet, and an optional one reads as NULL. Where they make no whole record, the Mapper fails for each row, but still
// gives its id, topic and key. BindOlder itself fails only if they hide the key or the topic.
func (m *Mapping) BindOlder(columns []event.Column, missingIsNew bool) (*Mapper, error) {
	mapper, unusable := m.bind(columns, missingIsNew)
	if unusable == nil {
		return mapper, nil
	}
	b := m.newBinder(columns)
	for _, use := range m.uses {
		if b.index(use.column) < 0 && (use.column == m.options.Columns.Key || slices.Contains(m.topic.inputs, use.column)) {
			return nil, &MissingColumnError{Column: use.column, Setting: m.orderSetting(use.column)}
		}
	}
	key := b.key(b.source(m.options.Columns.Key, m.options.KeyMember, keySetting))
	if b.err != nil {
		return nil, b.err
	}
	if missing, ok := errors.AsType[*MissingColumnError](unusable); ok {
		unusable = fmt.Errorf("it has no column %q for %s", missing.Column, missing.Setting)
	}
	unusable = fmt.Errorf("the row was written to an older shape of the table: %w", unusable)
	fail := func(event.Row) ([]byte, error) { return nil, unusable }
	mapper = &Mapper{
		mapping: m, width: len(columns), scratch: b.scratch, topics: b.topics(), id: b.id(), key: key, typedKey: fail,
		value: fail, partition: null, partitionKey: null, timestamp: func(event.Row) (time.Time, error) { return time.Time{}, nil },
	}
	if b.index(m.options.Columns.ID) < 0 {
		mapper.id = fail
	}
	return mapper, nil
}

const keySetting = "outbox.columns.key"

// orderSetting names the config key by which a column decides the key or the topic.
func (m *Mapping) orderSetting(column string) string {
	switch column {
	case m.options.Columns.Key:
		return keySetting
	case m.options.TopicRegex.Column:
		return "outbox.topic_regex"
	default:
		return "outbox.topic"
	}
}
