package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

// Observe opens a session that can change nothing, and that gives up where it would queue behind a migration.
func Observe(ctx context.Context, cfg config.Postgres, options ...Option) (*pgx.Conn, error) {
	return Connect(ctx, cfg, Settings{"default_transaction_read_only": "on", "lock_timeout": "2s"}, options...)
}
