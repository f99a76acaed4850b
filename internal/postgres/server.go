package postgres

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

// OldestVersion is the oldest major version that the relay supports.
const OldestVersion = 14

// Server is what a session can learn of the server and of its own role.
type Server struct {
	// Version is as in server_version_num.
	Version  int
	SystemID int64
	Role     string
	WALLevel string
	// MayReplicate is false where the role surely lacks the privilege.
	MayReplicate        bool
	SynchronousStandbys string
}

// Major is the server's major version.
func (s Server) Major() int { return s.Version / 10000 }

// DescribeServer asks the server about itself.
func DescribeServer(ctx context.Context, db Querier) (s Server, err error) {
	err = db.QueryRow(ctx, `
		SELECT current_setting('server_version_num')::int, (SELECT system_identifier FROM pg_control_system()), rolname,
		       current_setting('wal_level'), current_setting('synchronous_standby_names'),
		       rolsuper OR rolreplication OR coalesce(pg_has_role(to_regrole('rds_replication'), 'USAGE'), false)
		FROM pg_roles WHERE rolname = session_user`).
		Scan(&s.Version, &s.SystemID, &s.Role, &s.WALLevel, &s.SynchronousStandbys, &s.MayReplicate)
	if err != nil {
		return s, fmt.Errorf("describe the server: %w", err)
	}
	return s, nil
}

// TakesRelayForStandby reports whether synchronous_standby_names would make commits wait for the relay's stream.
func (s Server) TakesRelayForStandby() bool {
	separates := func(r rune) bool { return strings.ContainsRune(" \t\n,()\"", r) }
	for name := range strings.FieldsFuncSeq(s.SynchronousStandbys, separates) {
		if name == "*" || strings.EqualFold(name, ApplicationName) {
			return true
		}
	}
	return false
}

// ErrPooler marks refusePooler's refusal.
var ErrPooler = errors.New("postgres.url leads to a pooler in transaction mode, which cannot keep a session's lock or settings")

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
		return config.Errorf("%w: connect to Postgres directly, or through a session pool", ErrPooler)
	}
	return err
}

// BackendPID asks for the server's process id, in a way that poolers and replication connections allow.
func BackendPID(ctx context.Context, conn *pgx.Conn) (uint32, error) {
	results, err := conn.PgConn().Exec(ctx, "SELECT pg_backend_pid()").ReadAll()
	if err != nil {
		return 0, err
	}
	pid, err := strconv.ParseUint(string(results[0].Rows[0][0]), 10, 32)
	return uint32(pid), err
}
