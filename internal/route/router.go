package route

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// Router makes records from rows of one shape. It is for one goroutine.
type Router struct {
	mapping *Mapping
	width   int
	scratch *scratch
	record  event.Record

	topics                             topics
	id, key, value                     reader
	partition, partitionKey, timestamp reader
	headers                            []headerWriter
	// typedKey encodes a key that comes from a person instead of a row.
	typedKey func(text []byte) ([]byte, error)
}

func (b *binder) router() *Router {
	columns := b.options.Columns
	r := &Router{
		mapping: b.Mapping, width: len(b.columns), scratch: b.scratch,
		topics:       b.topics(),
		id:           b.plain(columns.ID),
		key:          b.plainOrMember(columns.Key, b.options.KeyMember, "outbox.columns.key"),
		value:        b.plain(columns.Payload),
		partitionKey: b.plainOrMember(columns.PartitionKey, b.options.PartitionKeyMember, "outbox.columns.partition_key"),
		partition:    null,
		timestamp:    null,
		headers:      b.headers(),
		typedKey:     func(text []byte) ([]byte, error) { return text, nil },
	}
	if columns.Partition != "" {
		b.require(columns.Partition, "outbox.columns.partition", "an integer", kindInteger)
		r.partition = b.verbatim(columns.Partition)
	}
	return r
}

// Route returns a row's record, which is valid until the next call and may point into the row.
// For an unusable row it returns an error, which quotes no key or payload, and as much of the record as it could make.
func (r *Router) Route(row event.Row) (*event.Record, error) {
	r.scratch.reset()
	record := &r.record
	*record = event.Record{Headers: append(record.Headers[:0], event.Header{Name: r.mapping.options.IDHeader})}
	if len(row) != r.width {
		return record, fmt.Errorf("the row has %d columns where %d were announced", len(row), r.width)
	}
	var idErr, topicErr, keyErr, valueErr error
	record.Headers[0].Value, idErr = r.id(row)
	if record.ID() == nil && idErr == nil {
		idErr = fmt.Errorf("column %q is NULL, so the event has no id", r.mapping.options.Columns.ID)
	}
	record.Topic, topicErr = r.topics.find(row)
	record.Key, keyErr = r.key(row)
	record.Value, valueErr = r.value(row)
	return record, cmp.Or(idErr, topicErr, keyErr, valueErr, r.place(row), r.addHeaders(row))
}

// Key returns the record key for a key as a person types it: the column's value as psql shows it, or the JSON member's.
func (r *Router) Key(typed string) ([]byte, error) {
	if r.mapping.options.Columns.Key == "" {
		return nil, errors.New("these records have no key, as outbox.columns.key is none")
	}
	key, err := r.typedKey(append([]byte{}, typed...))
	return bytes.Clone(key), err
}

// place prefers the explicit partition, then the partition key, then the key.
func (r *Router) place(row event.Row) error {
	if text, _ := r.partition(row); text != nil {
		partition, err := strconv.ParseUint(string(text), 10, 31)
		if err != nil {
			return fmt.Errorf("column %q is %s, which is not a partition's number", r.mapping.options.Columns.Partition, text)
		}
		r.record.Placement = event.Placement{Rule: event.Explicit, Value: uint32(partition)}
		return nil
	}
	key, err := r.partitionKey(row)
	if key == nil {
		key = r.record.Key
	}
	r.record.Placement = r.mapping.hash.place(key)
	return err
}

func (r *Router) addHeaders(row event.Row) error {
	for _, write := range r.headers {
		if err := write(&r.record, row); err != nil {
			return err
		}
	}
	return nil
}
