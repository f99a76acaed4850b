package park

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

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
		held, _ := event.OrderKeyOf(string(topic), key)
		return held, err
	})
}
