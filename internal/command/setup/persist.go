package setup

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// lockPatience is how long a step keeps trying for the table's lock.
const lockPatience = 2 * time.Minute

// persist tries again while the table is busy, pausing so that the application spends little time queued behind it.
// The alternative is advice for a role that lacks a privilege.
func persist(ctx context.Context, purpose, alternative string, try func() error) error {
	backoff, started := retry.Backoff{Min: 200 * time.Millisecond, Max: time.Second}, time.Now()
	var trouble retry.Trouble
	for {
		err := try()
		switch {
		case err == nil:
			return nil
		case postgres.HasCode(err, pgerrcode.InsufficientPrivilege):
			return event.Mistakef("cannot %s (%s): connect as the role that owns the table and the schema outbox_relay, %s",
				purpose, postgres.Message(err), alternative)
		case postgres.HasCode(err, pgerrcode.UndefinedObject):
			return event.Mistakef("cannot %s (%s): create it, and run this again", purpose, postgres.Message(err))
		case !postgres.HasCode(err, pgerrcode.LockNotAvailable, pgerrcode.DeadlockDetected):
			return fmt.Errorf("cannot %s: %w", purpose, err)
		case time.Since(started) > lockPatience:
			return fmt.Errorf("cannot %s, as long transactions keep the table locked: find them in pg_stat_activity, and run this again", purpose)
		}
		trouble.Failed(slog.LevelInfo, "the table is busy; trying again to "+purpose, err)
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}
