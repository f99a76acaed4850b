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
	Count, Bytes int64
	// Oldest is the earliest commit time, or zero.
	Oldest   time.Time
	ByReason map[event.Reason]int64
	// alertAt is when the first event that does not merely wait behind another calls for an operator, or zero.
	alertAt time.Time
}

// group is some events of one reason.
type group struct {
	reason          event.Reason
	count, bytes    int64
	oldest, alertAt time.Time
}

func (s *Summary) add(g group) {
	if s.ByReason == nil {
		s.ByReason = map[event.Reason]int64{}
	}
	if s.Count == 0 || g.oldest.Before(s.Oldest) {
		s.Oldest = g.oldest
	}
	if g.reason != event.Behind && (s.alertAt.IsZero() || g.alertAt.Before(s.alertAt)) {
		s.alertAt = g.alertAt
	}
	s.Count, s.Bytes = s.Count+g.count, s.Bytes+g.bytes
	s.ByReason[g.reason] += g.count
}

// quiet reports whether the events wait only for topics that may yet appear within parking.topic_wait.
func (s *Summary) quiet() bool { return time.Now().Before(s.alertAt) }

// Summarize counts a relay's parked events.
func Summarize(ctx context.Context, db postgres.Querier, relay string) (summary Summary, err error) {
	var g group
	rows, _ := db.Query(ctx, `SELECT reason, count(*), sum(`+sizeSQL+`), min(committed_at), min(coalesce(alert_at, 'epoch'))
		FROM outbox_relay.parked WHERE relay = $1 GROUP BY reason`, relay)
	_, err = pgx.ForEachRow(rows, []any{&g.reason, &g.count, &g.bytes, &g.oldest, &g.alertAt}, func() error {
		summary.add(g)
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
