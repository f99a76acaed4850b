package postgres

import (
	"context"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
)

// refusePooler fails if the connection goes through a pooler that shares server sessions between clients,
// where a lock or a setting would silently pass to someone else.
func refusePooler(ctx context.Context, conn *pgx.Conn, cfg config.Postgres) error {
	first, err := BackendPID(ctx, conn)
	// A pooler gives each client a process id of its own making.
	if err != nil || first == conn.PgConn().PID() {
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
	taken, err := BackendPID(ctx, other)
	shared := taken == first
	if err == nil && !shared {
		taken, err = BackendPID(ctx, conn)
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

// BackendPID asks for the server's process id, in a way that poolers and replication connections allow.
func BackendPID(ctx context.Context, conn *pgx.Conn) (uint32, error) {
	results, err := conn.PgConn().Exec(ctx, "SELECT pg_catalog.pg_backend_pid()").ReadAll()
	if err != nil {
		return 0, err
	}
	pid, err := strconv.ParseUint(string(results[0].Rows[0][0]), 10, 32)
	return uint32(pid), err
}
