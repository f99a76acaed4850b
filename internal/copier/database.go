package copier

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

var session = postgres.Settings{
	// Lag tools take the group's offset, which follows the commit, to mean that the rows are safe.
	"synchronous_commit": "on",
	"work_mem":           "16MB",
}

// database is one session, which is opened on first use. A statement may take any time while the server works on it.
type database struct {
	cfg      *config.Config
	patience *patience
	writer
	// backend is the server's process id, which a pooler's start-up message does not give.
	backend int
}

func (c *copier) newDatabase() *database { return &database{cfg: c.cfg, patience: &c.patience} }

// open connects unless that is done, and checks the schema. After an error, only close may follow.
func (d *database) open(ctx context.Context) (err error) {
	if d.conn != nil {
		return nil
	}
	if d.conn, err = postgres.Connect(ctx, d.cfg.Postgres, session); err != nil {
		return err
	}
	quick, cancel := context.WithTimeout(ctx, d.patience.limit(time.Now()))
	defer cancel()
	if err := d.conn.QueryRow(quick, "SELECT pg_backend_pid()").Scan(&d.backend); err != nil {
		return fmt.Errorf("set up the Postgres session: %w", err)
	}
	return d.watch(ctx, func(ctx context.Context) error { return prepare(ctx, d.conn, d.cfg.Inbox) })
}

func (d *database) close() {
	if d.conn != nil {
		postgres.Close(d.conn)
	}
}

// do runs work, which may use d.conn.
func (d *database) do(ctx context.Context, work func(context.Context) error) error {
	if err := d.open(ctx); err != nil {
		return err
	}
	return d.watch(ctx, work)
}

func (d *database) offsets(ctx context.Context, clusterID string) (stored storedOffsets, err error) {
	err = d.do(ctx, func(ctx context.Context) error {
		stored, err = loadOffsets(ctx, d.conn, d.cfg.Inbox.Consumer, clusterID)
		return err
	})
	return stored, err
}

var errSilent = errors.New("the connection to Postgres has gone silent")

// watch breaks work off once it has taken long and the server is not busy with it.
func (d *database) watch(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		cancel(d.awaitSilence(ctx))
	}()
	err := work(ctx)
	cancel(nil)
	<-watched
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, errSilent) {
		return cause
	}
	return err
}

// awaitSilence returns nil if ctx ends first.
func (d *database) awaitSilence(ctx context.Context) error {
	started, limit := time.Now(), d.patience.limit(time.Now())
	return retry.Every(ctx, limit, func() error {
		activity, err := d.activity(ctx)
		if err == nil {
			slog.Warn("waiting for a slow statement in Postgres", "pid", d.backend, "wait_event", activity, "for", time.Since(started).Round(time.Second))
			return nil
		}
		if ctx.Err() == nil {
			d.patience.ranOut(limit, time.Now())
		}
		return fmt.Errorf("%w for %s: %w", errSilent, limit, err)
	})
}

// activity asks on another connection what the session's statement waits for. It fails if none is running.
func (d *database) activity(ctx context.Context) (waitEvent string, err error) {
	ctx, cancel := context.WithTimeout(ctx, postgres.SilenceLimit)
	defer cancel()
	conn, err := postgres.Observe(ctx, d.cfg.Postgres)
	if err != nil {
		return "", err
	}
	defer postgres.Close(conn)
	err = conn.QueryRow(ctx, `SELECT coalesce(wait_event_type || ':' || wait_event, 'none') FROM pg_stat_activity
		WHERE pid = $1 AND state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'`, d.backend).Scan(&waitEvent)
	if errors.Is(err, pgx.ErrNoRows) {
		err = errors.New("the server is running no statement for it")
	}
	return waitEvent, err
}
