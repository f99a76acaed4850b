package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

const (
	watchInterval = time.Second
	// currentWithin is how long word that all is sent holds good. It spans a few turns of the loops that bring it.
	currentWithin = 3 * time.Second
	// reportInterval spaces the writes that only tell status how far behind the relay is.
	reportInterval = 5 * time.Second
	// waitingInterval spaces those that only tell it what the relay waits for.
	waitingInterval = 2 * time.Second
)

// watch runs in every state of an attempt. Its queries keep the lock's session alive, and end the attempt
// within a second of that session's end, which also lets Postgres shut down.
func (a *attempt) watch(ctx context.Context) error {
	return retry.Every(ctx, watchInterval, func() error {
		a.state.Beat()
		if !a.looking.TryLock() {
			return a.session.Ping(ctx)
		}
		defer a.looking.Unlock()
		slot, err := a.readSlot(ctx)
		if err != nil || !a.row.exists() {
			return err
		}
		if err := a.watchTable(ctx); err != nil {
			return err
		}
		if err := a.watchServer(ctx); err != nil {
			return err
		}
		// A table that has just changed may no longer stand in for the slot.
		if a.stopping.Err() == nil {
			if err := a.keepBudget(ctx, slot); err != nil {
				return err
			}
		}
		return a.reportBacklog(ctx)
	})
}

// watchServer starts over once what ruled out streaming is put right, as by a grant.
func (a *attempt) watchServer(ctx context.Context) error {
	if why, _ := a.streamBarred(); why.reason != reasonCannotStream || a.catchUpOnly {
		return nil
	}
	now, err := ask(ctx, a, postgres.DescribeServer)
	if err == nil && a.stopping.Err() == nil && fmt.Sprint(replication.CheckServer(now)) != fmt.Sprint(replication.CheckServer(a.server)) {
		slog.Info("the server's settings or the role's rights have changed; looking at them afresh")
		a.stop()
	}
	return err
}

// watchTable starts over if the table was replaced or altered, or has lost its tracking, if only for a while.
func (a *attempt) watchTable(ctx context.Context) error {
	same, err := ask(ctx, a, a.table.Unchanged)
	if err == nil && same && guarded(a.table, a.row.get()) && !a.catchUpOnly {
		same, err = ask(ctx, a, func(ctx context.Context, db postgres.Querier) (bool, error) {
			return store.IsGuarded(ctx, db, a.cfg.Name)
		})
	}
	if err == nil && !same && a.stopping.Err() == nil {
		slog.Info("the outbox table has changed; looking at it afresh", "table", a.table.Name.String())
		a.stop()
	}
	return err
}

// reportBacklog keeps the row's word on the backlog, and on what holds it up, true while nothing else writes it.
func (a *attempt) reportBacklog(ctx context.Context) error {
	if !a.state.SeesBacklog() {
		if err := a.measureBacklog(ctx); err != nil {
			return err
		}
	}
	row, since := a.row.get(), a.state.BehindSince()
	behind := !since.IsZero() && time.Since(since) >= currentWithin
	rested := time.Since(row.UpdatedAt)
	if behind == row.BehindSince.IsZero() && rested >= reportInterval || row.WaitingFor != a.row.waitingFor() && rested >= waitingInterval {
		return a.row.touch(ctx)
	}
	return nil
}

// measureBacklog asks a tracked table for its oldest unsent row.
func (a *attempt) measureBacklog(ctx context.Context) error {
	row, now := a.row.get(), time.Now()
	if !a.table.Tracked || row.Snapshot.IsZero() || row.SystemID != a.server.SystemID || row.Table != a.table.OID {
		return nil
	}
	oldest, err := ask(ctx, a, func(ctx context.Context, db postgres.Querier) (time.Time, error) {
		return a.table.OldestUnsent(ctx, db, row.Snapshot)
	})
	switch {
	case errors.Is(err, table.ErrBusy):
	case err != nil:
		return err
	case oldest.IsZero():
		a.state.SentThrough(now, currentWithin)
	default:
		a.state.UnsentSince(oldest)
	}
	return nil
}
