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

// Summary sums up a relay's parked events.
type Summary struct {
	Count int64
	// Oldest is the earliest commit time, or zero.
	Oldest   time.Time
	ByReason map[event.Reason]int64
}

func (s *Summary) add(reason event.Reason, count int64, oldest time.Time) {
	if s.ByReason == nil {
		s.ByReason = map[event.Reason]int64{}
	}
	if s.Count == 0 || oldest.Before(s.Oldest) {
		s.Oldest = oldest
	}
	s.Count += count
	s.ByReason[reason] += count
}

// Summarize counts a relay's parked events.
func Summarize(ctx context.Context, db postgres.Querier, relay string) (summary Summary, err error) {
	var reason event.Reason
	var count int64
	var oldest time.Time
	rows, _ := db.Query(ctx, "SELECT reason, count(*), min(committed_at) FROM outbox_relay.parked WHERE relay = $1 GROUP BY reason", relay)
	_, err = pgx.ForEachRow(rows, []any{&reason, &count, &oldest}, func() error {
		summary.add(reason, count, oldest)
		return nil
	})
	if err != nil {
		return summary, fmt.Errorf("count parked events: %w", err)
	}
	return summary, nil
}

func heldKeys(ctx context.Context, db postgres.Querier, relay string) ([]event.OrderKey, error) {
	rows, _ := db.Query(ctx, "SELECT DISTINCT topic, key FROM outbox_relay.parked WHERE relay = $1 AND key <> ''", relay)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (event.OrderKey, error) {
		var topic, key []byte
		err := row.Scan(&topic, &key)
		return event.OrderKey{Topic: string(topic), Key: string(key)}, err
	})
}
