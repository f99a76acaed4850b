package relay

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/monitor"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/store"
)

// hostname names this replica in the checkpoint row.
var hostname, _ = os.Hostname()

// stored returns a copy of the checkpoint row, which must exist.
func (a *attempt) stored() store.Checkpoint {
	a.rowMu.Lock()
	defer a.rowMu.Unlock()
	return *a.row
}

// proven reports whether the table, and not only the slot, can tell which events are unsent.
func (a *attempt) proven() bool {
	row := a.stored()
	return a.table.Tracked && row.FollowsTable()
}

// save changes the checkpoint row durably.
func (a *attempt) save(ctx context.Context, change func(*store.Checkpoint)) error {
	_, err := a.saveIf(ctx, store.Always, change)
	return err
}

// saveIf changes the row only if an SQL condition holds in the statement that stores it.
func (a *attempt) saveIf(ctx context.Context, condition store.Condition, change func(*store.Checkpoint)) (saved bool, err error) {
	a.rowMu.Lock()
	defer a.rowMu.Unlock()
	if a.rowVoid {
		return false, nil
	}
	var row store.Checkpoint
	if a.row != nil {
		row = *a.row
	}
	change(&row)
	if a.report.Mode != "" {
		row.Report = a.report
	}
	row.Slot = a.cfg.Postgres.Slot
	row.Leader, row.BehindSince, row.UpdatedAt = hostname, a.state.BehindSince(), time.Now()
	if row.UpdatedAt.Sub(row.BehindSince) < currentWithin {
		row.BehindSince = time.Time{}
	}
	err = a.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		saved, err = store.Save(ctx, conn, &row, condition)
		return err
	})
	if saved && err == nil {
		a.row = &row
		a.writes++
	}
	return saved, err
}

// announce tells operators the mode, and the reason if it is not the one asked for.
func (a *attempt) announce(ctx context.Context, mode, reason, detail string) error {
	report := store.Report{Mode: mode, Reason: reason, Detail: postgres.Text(detail)}
	a.rowMu.Lock()
	unchanged := a.report == report
	a.report = report
	a.rowMu.Unlock()
	if unchanged {
		return nil
	}
	if err := a.save(ctx, func(*store.Checkpoint) {}); err != nil {
		return err
	}
	a.state.SetMode(mode, reason)
	switch {
	case mode == monitor.ModeStopped:
	case reason == "":
		slog.Info("relaying", "mode", mode, "table", a.table.Name.String())
	case reason == ReasonEntering:
		slog.Info("relaying", "mode", mode, "reason", reason, "detail", detail)
	default:
		slog.Warn("polling in place of streaming", "mode", mode, "reason", reason, "detail", detail)
	}
	return nil
}

// working notes that the attempt has got somewhere, so that a later failure starts a new run of them.
func (a *attempt) working() {
	a.atGap = false
	a.backoff.Reset()
	a.trouble.Cleared("relaying again")
}

// ask runs a query on the session and returns its result.
func ask[T any](ctx context.Context, a *attempt, query func(context.Context, postgres.Querier) (T, error)) (result T, err error) {
	err = a.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		result, err = query(ctx, conn)
		return err
	})
	return result, err
}
