package inbox

import (
	"context"
	"log/slog"

	"golang.org/x/time/rate"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

var session = postgres.Settings{
	// Lag tools take the group's offset, which follows the commit, to mean that the rows are safe.
	"synchronous_commit": "on",
	// Unlike a relay, the inbox frees no space by writing.
	"default_transaction_read_only": postgres.Inherit,
	"work_mem":                      "16MB",
}

// database is one session, which is opened on first use. A statement may take any time while the server works on it.
type database struct {
	cfg *config.Config
	writer
}

func (c *copier) newDatabase() *database { return &database{cfg: c.cfg} }

// open connects unless that is done, and checks the schema. After an error, only close may follow.
func (d *database) open(ctx context.Context) (err error) {
	if d.conn != nil {
		return nil
	}
	watchdog, reminders := &postgres.Watchdog{Limit: postgres.SilenceLimit}, &rate.Sometimes{Interval: postgres.SilenceLimit}
	watchdog.OnWait("finish it", func(what string) {
		if what != "" {
			reminders.Do(func() { slog.Warn("waiting for a slow statement in Postgres", "waiting_for", what) })
		}
	})
	if d.conn, err = postgres.ConnectWatched(ctx, d.cfg.Postgres, session, watchdog); err != nil {
		return err
	}
	return prepare(ctx, d.conn, d.cfg.Inbox)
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
	return work(ctx)
}

func (d *database) offsets(ctx context.Context, clusterID string) (stored storedOffsets, err error) {
	err = d.do(ctx, func(ctx context.Context) error {
		stored, err = loadOffsets(ctx, d.conn, d.cfg.Inbox.Consumer, clusterID)
		return err
	})
	return stored, err
}
