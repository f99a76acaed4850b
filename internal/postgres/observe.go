package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

// Observe opens a session that can change nothing, and that gives up where it would queue behind a migration.
// It refuses a transaction pooler first, which would pass those settings on to the application.
func Observe(ctx context.Context, cfg config.Postgres, options ...Option) (*pgx.Conn, error) {
	conn, err := dial(ctx, cfg, options...)
	if err != nil {
		return nil, err
	}
	probing, cancel := context.WithTimeout(ctx, SilenceLimit)
	defer cancel()
	if err = RefusePooler(probing, conn, cfg); err == nil {
		err = pin(ctx, conn, Settings{"default_transaction_read_only": "on", "lock_timeout": "2s"})
	}
	if err != nil {
		Close(conn)
		return nil, err
	}
	return conn, nil
}
