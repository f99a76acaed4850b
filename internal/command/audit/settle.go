package audit

import (
	"context"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

const (
	// admitsWithin is how long a leader that is stuck takes, at most, to say so or to lose its lock.
	admitsWithin = postgres.EvictAfter + 2*time.Second
	settlePoll   = 200 * time.Millisecond
	// longTransaction is allowed between a row's creation and its commit.
	longTransaction = 5 * time.Minute
)

// sentBefore is the time before which a plain table's rows were confirmed, by the leader's last word.
func (o *outbox) sentBefore() time.Time {
	if o.proves() || o.checkpoint == nil || o.checkpoint.LSN == 0 || o.checkpoint.Backfill != "" {
		return time.Time{}
	}
	return o.checkpoint.UnsentSince().Add(-longTransaction)
}

// awaitSent waits briefly for a streaming relay to confirm all that has committed so far, and reports whether it did.
// On an idle server its position stays just short of the end, so its word that it is current counts too.
func (o *outbox) awaitSent(ctx context.Context) (bool, error) {
	if o.checkpoint == nil || o.checkpoint.LSN == 0 {
		return false, nil
	}
	var end event.LSN
	var now time.Time
	if err := o.conn.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn() - '0/0', now()").Scan(&end, &now); err != nil {
		return false, store.Explain(err, "read the server's position")
	}
	for started := time.Now(); ; {
		row, err := store.Load(ctx, o.conn, o.cfg.Name)
		if err != nil || row == nil || row.Backfill != "" {
			return false, err
		}
		led, err := store.IsLed(ctx, o.conn, o.cfg.Name)
		switch {
		case err != nil:
			return false, err
		case row.LSN >= end:
			return true, nil
		case !led, row.Mode != telemetry.ModeWAL, !row.BehindSince.IsZero() && row.BehindSince.Before(now):
			return false, nil
		case time.Since(started) > admitsWithin:
			return true, nil
		}
		if err := retry.Sleep(ctx, settlePoll); err != nil {
			return false, err
		}
	}
}
