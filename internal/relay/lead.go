package relay

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/monitor"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/store"
	"github.com/outbox-relay/outbox-relay/internal/table"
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
			a.state.SetMode(monitor.ModeConnecting, "")
			return a.session.Do(ctx, a.inspect)
		}
		if locked {
			return nil
		}
		if err = a.standBy(waited); err == nil {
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
		a.state.SetMode(monitor.ModeStandby, "")
		a.state.UnsentSince(time.Now())
		a.backoff.Reset()
	}
	return nil
}

// inspect learns the server and the table, and checks the config against them.
func (a *attempt) inspect(ctx context.Context, conn *pgx.Conn) (err error) {
	if a.server, err = postgres.DescribeServer(ctx, conn); err != nil {
		return err
	}
	if a.table, err = table.Describe(ctx, conn, a.cfg); err != nil {
		return err
	}
	if a.router, err = a.table.Router(); err != nil {
		return err
	}
	a.publication = replication.NewPublication(a.cfg, a.server)
	if err := CheckMode(a.cfg, a.server, a.table); err != nil && !a.lostTracking(ctx, conn) {
		return err
	}
	return store.Install(ctx, conn)
}

// lostTracking reports whether the table is plain by accident. That is a gap to record, and not a mistake in the config.
func (a *attempt) lostTracking(ctx context.Context, conn *pgx.Conn) bool {
	row, err := store.Load(ctx, conn, a.cfg.Name)
	return err == nil && row != nil && !a.catchUpOnly && !a.table.Tracked && untracked(row, a.table)
}

// CheckMode fails if the server and the table do not allow what the config asks for.
func CheckMode(cfg *config.Config, server postgres.Server, t *table.Table) error {
	const track = "needs a tracked table, and %s is plain: run `outbox-relay init --track`"
	switch {
	case !t.Tracked && cfg.Source.Mode == config.ModePoll:
		return config.Errorf("source.mode poll "+track, t.Name)
	case !t.Tracked && cfg.Outbox.Retention > 0:
		return config.Errorf("outbox.retention "+track, t.Name)
	case !t.Tracked || cfg.Source.Mode == config.ModeWAL:
		return replication.CheckServer(server)
	default:
		return nil
	}
}
