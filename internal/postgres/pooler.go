package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
)

// refusePooler fails if the connection goes through a pooler that shares server sessions between clients,
// where a lock or a setting would silently pass to someone else.
func refusePooler(ctx context.Context, conn *pgx.Conn, cfg config.Postgres) error {
	first, err := identify(ctx, conn)
	// A pooler gives each client a process id of its own making.
	if err != nil || first.pid == conn.PgConn().PID() {
		return err
	}
	// In transaction mode, a second client's open transaction takes the server session that was just freed.
	other, err := dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer Close(other)
	if _, err := other.Exec(ctx, "BEGIN"); err != nil {
		return err
	}
	taken, err := identify(ctx, other)
	shared := taken == first
	if err == nil && !shared {
		taken, err = identify(ctx, conn)
		shared = taken != first
	}
	if _, rollbackErr := other.Exec(ctx, "ROLLBACK"); err == nil {
		err = rollbackErr
	}
	if err == nil && shared {
		return event.Mistakef("postgres.url leads to a pooler in transaction mode, which cannot keep a session's lock or settings: " +
			"connect to Postgres directly, or through a session pool")
	}
	return err
}
