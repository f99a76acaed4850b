// Package parked has the SQL of the table outbox_relay.parked, which keeps the events that Kafka will not take.
// An event is parked as its row, and mapped when it is sent, so a corrected config applies to it.
package parked

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// Event is a parked event. Those of one relay are in order by Position.
type Event struct {
	Position int64
	// As it is loaded, the record has its topic, key and source row. One that was parked as a record is whole, with no source.
	event.Refusal
	ParkedAt time.Time
}

// load reads the events at some positions, in order.
func load(ctx context.Context, db postgres.Querier, relay string, positions []int64) ([]Event, error) {
	rows, _ := db.Query(ctx, `
		SELECT position, topic, key, row_columns, row_values, coalesce(pieces_id, 0), coalesce(pieces_size, 0),
		       value, headers, record_time, coalesce(placement_rule, 0), coalesce(placement_value, 0), reason, detail, committed_at, parked_at
		FROM outbox_relay.parked WHERE relay = $1 AND position = ANY ($2) ORDER BY position`, relay, positions)
	var shapes shapeDecoder
	events, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (e Event, err error) {
		var topic, columns, values, headers []byte
		var timestamp pgtype.Timestamptz
		record := &e.Record
		err = row.Scan(&e.Position, &topic, &record.Key, &columns, &values, &e.Pieces.ID, &e.Pieces.Size,
			&record.Value, &headers, &timestamp, &record.Placement.Rule, &record.Placement.Value, &e.Reason, &e.Detail, &e.Committed, &e.ParkedAt)
		record.Topic, record.Timestamp = string(topic), timestamp.Time
		if err != nil {
			return e, err
		}
		if columns == nil {
			return e, json.Unmarshal(headers, &record.Headers)
		}
		if record.Source.Shape, err = shapes.decode(columns); err == nil {
			record.Source.Values, err = event.Unpack(values)
		}
		return e, err
	})
	if err != nil {
		return nil, fmt.Errorf("read parked events: %w", err)
	}
	return events, nil
}

// shapeDecoder gives the rows in a run of one shape the same pointer.
type shapeDecoder struct {
	stored []byte
	shape  *event.Shape
}

func (d *shapeDecoder) decode(stored []byte) (*event.Shape, error) {
	if bytes.Equal(stored, d.stored) {
		return d.shape, nil
	}
	d.stored, d.shape = stored, &event.Shape{}
	return d.shape, json.Unmarshal(stored, &d.shape.Columns)
}
