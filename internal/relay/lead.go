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

// lead waits for the lock. A standby checks its config first, so that a mistake shows before it is needed.
func (a *attempt) lead(ctx context.Context) error {
	err := a.session.Do(ctx, a.inspect)
	for waited := time.Duration(0); err == nil; waited += lockPoll {
		var locked bool
		if locked, err = a.session.TryLock(ctx); err != nil {
			break
		}
		if locked && waited > 0 {
			slog.Info("took the lock, and leads now")
			a.state.SetMode(telemetry.ModeConnecting, "")
			return a.session.Do(ctx, a.inspect)
		}
		if locked {
			return nil
		}
		// The leader may store its first row at any time.
		if waited%watchInterval == 0 && (waited > 0 || !a.catchUpOnly) {
			err = a.checkName(ctx, true)
		}
		if err == nil {
			err = a.standBy(waited)
		}
		if err == nil {
			err = retry.Sleep(ctx, lockPoll)
		}
	}
	return err
}

func (a *attempt) standBy(waited time.Duration) error {
	a.state.Beat()
	switch {
	case a.catchUpOnly && waited > postgres.SilenceLimit:
		return errors.New("a relay holds the lock, so it is not stopped at a gap: see `outbox-relay status`")
	case a.catchUpOnly:
	case a.atGap && waited < time.Second:
		// Replicas at a gap take turns to look at it, and none of them is a standby.
	default:
		if waited == 0 || a.atGap {
			slog.Info("another replica leads; standing by")
		}
		a.atGap = false
		a.state.SetMode(telemetry.ModeStandby, "")
		a.state.UnsentSince(time.Now())
		a.backoff.Reset()
	}
	return nil
}
