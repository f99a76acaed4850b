package postgres

import (
	"context"
	"errors"
	"strconv"

	"github.com/jackc/pgx/v5"
)

// Activity is a server process's wait event, as pg_stat_activity shows it. It is zero for a process that runs.
type Activity struct {
	WaitType, WaitEvent string
}

// Busy is false for a process that has nothing to do until it hears from its client.
func (a Activity) Busy() bool { return a.WaitType != "Client" && a.WaitType != "Activity" }

// AwaitsStandby reports whether the process has committed, and waits for a synchronous standby to confirm that.
func (a Activity) AwaitsStandby() bool { return a.WaitEvent == "SyncRep" }

// Words complete "waiting for", for a busy process that has been asked to do task.
func (a Activity) Words(task string) string {
	switch {
	case a.AwaitsStandby():
		return "a synchronous standby to confirm a commit: start one that synchronous_standby_names lists"
	case a.WaitType == "Lock":
		return "a lock that another session holds in Postgres"
	default:
		return "Postgres to " + task
	}
}

// backend is the server process of one connection.
type backend struct {
	pid uint32
	// serverStarted tells its server from another one that the URL leads to, and from itself after a restart.
	serverStarted string
}

const serverStartedSQL = "extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text"

// identify asks in a way that poolers and replication connections allow.
func identify(ctx context.Context, conn *pgx.Conn) (backend, error) {
	results, err := conn.PgConn().Exec(ctx, "SELECT pg_catalog.pg_backend_pid(), "+serverStartedSQL).ReadAll()
	if err != nil {
		return backend{}, err
	}
	row := results[0].Rows[0]
	pid, err := strconv.ParseUint(string(row[0]), 10, 32)
	return backend{uint32(pid), string(row[1])}, err
}

// errAwaitsRelay is a commit that would wait for ever, as the relay acknowledges only what it has committed.
var errAwaitsRelay = errors.New("synchronous_standby_names now matches the relay, so a commit waits for the relay's own stream")

// activity fails with pgx.ErrNoRows if the process has ended, or the observer has reached another server.
func (b backend) activity(ctx context.Context, observer *pgx.Conn) (a Activity, err error) {
	var server Server
	var streams bool
	// A pooler may have given the observer the very process, once its client had gone.
	err = observer.QueryRow(ctx, `SELECT coalesce(wait_event_type, ''), coalesce(wait_event, ''),
			current_setting('synchronous_standby_names'), EXISTS (SELECT FROM pg_stat_replication WHERE application_name = $2)
		FROM pg_stat_activity WHERE pid = $1 AND pid <> pg_backend_pid() AND application_name = $2 AND `+serverStartedSQL+` = $3`,
		b.pid, applicationName, b.serverStarted).Scan(&a.WaitType, &a.WaitEvent, &server.SynchronousStandbys, &streams)
	if a.AwaitsStandby() && streams && server.TakesRelayForStandby() {
		return a, errAwaitsRelay
	}
	return a, err
}
