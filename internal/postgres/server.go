package postgres

import (
	"context"
	"fmt"
	"strings"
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
		if name == "*" || strings.EqualFold(name, applicationName) {
			return true
		}
	}
	return false
}
