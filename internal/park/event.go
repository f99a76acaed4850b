// Package park keeps the events that Kafka will not take in the table outbox_relay.parked, and sends them when it will.
package park

import (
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
	event.Refusal
	ParkedAt time.Time
}

// Load reads whole events, in order. The condition follows WHERE; $1 is the relay's name, and args go on from $2.
func Load(ctx context.Context, db postgres.Querier, relay, condition string, args ...any) ([]Event, error) {
	rows, _ := db.Query(ctx, `
		SELECT position, topic, key, value, headers, record_time, placement_rule, placement_value, source_row, reason, detail, committed_at, parked_at
		FROM outbox_relay.parked WHERE relay = $1 AND `+condition+` ORDER BY position`, append([]any{relay}, args...)...)
	events, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (e Event, err error) {
		var topic, headers []byte
		var timestamp pgtype.Timestamptz
		record := &e.Record
		err = row.Scan(&e.Position, &topic, &record.Key, &record.Value, &headers, &timestamp,
			&record.Placement.Rule, &record.Placement.Value, &e.Source, &e.Reason, &e.Detail, &e.Committed, &e.ParkedAt)
		record.Topic, record.Timestamp = string(topic), timestamp.Time
		if err == nil {
			err = json.Unmarshal(headers, &record.Headers)
		}
		return e, err
	})
	if err != nil {
		return nil, fmt.Errorf("read parked events: %w", err)
	}
	return events, nil
}
