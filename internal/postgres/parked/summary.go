package parked

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
)

// Summary sums up a relay's parked events.
type Summary struct {
	Count, Bytes int64
	// Oldest is the earliest commit time, or zero.
	Oldest   time.Time
	ByReason map[event.Reason]int64
	// alertAt is the earliest alert time of the events that do not merely wait behind another, or zero.
	alertAt time.Time
}

// Group is some events of one reason. A zero AlertAt calls for an operator at once.
type Group struct {
	Reason          event.Reason
	Count, Bytes    int64
	Oldest, AlertAt time.Time
}

// Add counts a group in.
func (s *Summary) Add(g Group) {
	if s.ByReason == nil {
		s.ByReason = map[event.Reason]int64{}
	}
	if s.Count == 0 || g.Oldest.Before(s.Oldest) {
		s.Oldest = g.Oldest
	}
	if alertAt := cmp.Or(g.AlertAt, time.Unix(0, 0)); g.Reason != event.Behind && (s.alertAt.IsZero() || alertAt.Before(s.alertAt)) {
		s.alertAt = alertAt
	}
	s.Count, s.Bytes = s.Count+g.Count, s.Bytes+g.Bytes
	s.ByReason[g.Reason] += g.Count
}

// Quiet reports whether the events wait only for topics that may yet appear within parking.topic_wait.
func (s *Summary) Quiet() bool { return time.Now().Before(s.alertAt) }

// Alerting is the count for the metrics. It is zero while the events are Quiet, so that no alert fires early.
func (s *Summary) Alerting() int64 {
	if s.Quiet() {
		return 0
	}
	return s.Count
}

// Summarize counts a relay's parked events.
func Summarize(ctx context.Context, db postgres.Querier, relay string) (summary Summary, err error) {
	var g Group
	summary.ByReason = map[event.Reason]int64{}
	rows, _ := db.Query(ctx, `SELECT reason, count(*), sum(`+sizeSQL+`), min(committed_at), min(coalesce(alert_at, 'epoch'))
		FROM outbox_relay.parked WHERE relay = $1 GROUP BY reason`, relay)
	_, err = pgx.ForEachRow(rows, []any{&g.Reason, &g.Count, &g.Bytes, &g.Oldest, &g.AlertAt}, func() error {
		summary.Add(g)
		return nil
	})
	if err != nil {
		return summary, fmt.Errorf("count parked events: %w", err)
	}
	return summary, nil
}

// Stranded reports whether a relay has parked events and is not running.
func Stranded(ctx context.Context, db postgres.Querier, relay string) (bool, error) {
	summary, err := Summarize(ctx, db, relay)
	if err != nil || summary.Count == 0 {
		return false, err
	}
	led, err := store.IsLed(ctx, db, relay)
	return !led, err
}
