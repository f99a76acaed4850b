package relay

import (
	"context"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/table"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// hostname names this replica in the checkpoint row.
var hostname, _ = os.Hostname()

// checkpointRow is the leader's copy of its row. A change shows only once it is stored. It is safe for concurrent use.
type checkpointRow struct {
	cfg     *config.Config
	session *store.Session
	state   *telemetry.State

	mu sync.Mutex
	// stored is nil before the first start.
	stored *store.Checkpoint
	// report goes out with the next write.
	report store.Report
	writes int64
}

// set takes a row that was just read.
func (r *checkpointRow) set(row *store.Checkpoint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stored = row
}

func (r *checkpointRow) exists() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stored != nil
}

// get returns the row as it is now, or nil before the first start. It is only to be read: later changes replace it.
func (r *checkpointRow) get() *store.Checkpoint {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stored
}

// betweenWrites holds writes back while look runs, and tells it how many there have been.
func (r *checkpointRow) betweenWrites(look func(writes int64) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return look(r.writes)
}

// setReport reports whether that is news.
func (r *checkpointRow) setReport(report store.Report) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	news := r.report != report
	r.report = report
	return news
}

// waitingFor is what the relay waits for now, as the row would hold it.
func (r *checkpointRow) waitingFor() string { return postgres.Text(r.state.Waiting()) }

// touch writes the row with nothing new but the report and the time.
func (r *checkpointRow) touch(ctx context.Context) error {
	return r.save(ctx, func(*store.Checkpoint) {})
}

// save changes the row durably.
func (r *checkpointRow) save(ctx context.Context, change func(*store.Checkpoint)) error {
	_, err := r.saveIf(ctx, store.Always, change)
	return err
}

// saveIf changes the row only if the condition holds in the statement that stores it.
func (r *checkpointRow) saveIf(ctx context.Context, condition store.Condition, change func(*store.Checkpoint)) (saved bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var row store.Checkpoint
	if r.stored != nil {
		row = *r.stored
	}
	change(&row)
	if r.report.Mode != "" {
		row.Report = r.report
	}
	// A slot under a new name is the relay's only once it is in step.
	row.SlotOwned = row.SlotOwned && row.Slot == r.cfg.Postgres.Slot || row.LSN != 0
	row.Slot, row.WaitingFor = r.cfg.Postgres.Slot, r.waitingFor()
	row.Leader, row.BehindSince, row.UpdatedAt = hostname, r.state.BehindSince(), time.Now()
	if row.UpdatedAt.Sub(row.BehindSince) < currentWithin {
		row.BehindSince = time.Time{}
	}
	err = r.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		saved, err = store.Save(ctx, conn, &row, condition)
		return err
	})
	if saved && err == nil {
		r.stored = &row
		r.writes++
	}
	return saved, err
}

// saveLayout relies on the table as it is now. It writes only if that is news.
func (r *checkpointRow) saveLayout(ctx context.Context, now checkpoint.Layout) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	row := *r.stored
	return r.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		snapshot, err := table.CurrentSnapshot(ctx, conn)
		if row.Layout = row.Layout.Advance(now, snapshot); err != nil || reflect.DeepEqual(row.Layout, r.stored.Layout) {
			return err
		}
		if err := store.SaveLayout(ctx, conn, row.Name, row.Layout); err != nil {
			return err
		}
		r.stored = &row
		r.writes++
		return nil
	})
}
