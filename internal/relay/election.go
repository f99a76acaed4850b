package relay

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

const lockPoll = 200 * time.Millisecond

// awaitLock returns once this replica leads. A standby checks its config first, so that a mistake shows before it is needed.
func awaitLock(ctx context.Context, db *database, health *health, recovering bool) error {
	err := db.inspect(ctx, recovering)
	for waited := time.Duration(0); err == nil; waited += lockPoll {
		switch locked, err := db.session.TryLock(ctx); {
		case err != nil, locked && waited == 0:
			return err
		case locked:
			slog.Info("took the lock, and leads now")
			db.metrics.SetMode(telemetry.ModeConnecting, "")
			return db.inspect(ctx, recovering)
		case recovering && waited > postgres.SilenceLimit:
			return errors.New("a relay holds the lock, so it is not stopped at a gap: see `outbox-relay status`")
		}
		// The leader may store its first row at any time.
		if waited%watchInterval == 0 && (waited > 0 || !recovering) {
			if err := db.checkName(ctx, true); err != nil {
				return err
			}
		}
		if db.metrics.Beat(); !recovering {
			health.standingBy(waited)
		}
		err = retry.Sleep(ctx, lockPoll)
	}
	return err
}
