package doctor

import (
	"context"
	"fmt"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/replication"
)

// soundSince gives the first minor release of each major one whose logical decoding has no known fault.
var soundSince = map[int]int{14: 19, 15: 14, 16: 10, 17: 6}

// capable is a server that allows streaming.
var capable = postgres.Server{WALLevel: "logical", MayReplicate: true}

func (e *exam) checkVersion(context.Context) ([]Finding, error) { return judgeVersion(e.server), nil }

func judgeVersion(server postgres.Server) []Finding {
	switch major, minor := server.Major(), server.Version%10000; {
	case major < postgres.OldestVersion:
		return problem(Failed, fmt.Sprintf("upgrade to Postgres %d or later", postgres.OldestVersion), "Postgres %d is too old", major)
	case minor < soundSince[major]:
		return problem(Warned, fmt.Sprintf("update to Postgres %d.%d or later", major, soundSince[major]),
			"logical decoding in Postgres %d.%d has known faults, which can lose changes or stop the stream", major, minor)
	default:
		return found(Passed, "Postgres %d.%d", major, minor)
	}
}

// streamLevel is how grave it is that the relay cannot stream. In mode auto it polls a tracked table instead.
func (e *exam) streamLevel() Level {
	if e.table != nil && e.table.Tracked && e.cfg.Source.Mode == config.ModeAuto {
		return Warned
	}
	return Failed
}

// checkStreaming puts the server's traits to the relay's own check one at a time, as that names only the first fault.
func (e *exam) checkStreaming(context.Context) (problems []Finding, _ error) {
	wal, role, standbys := capable, capable, capable
	wal.WALLevel = e.server.WALLevel
	role.Role, role.MayReplicate = e.server.Role, e.server.MayReplicate
	standbys.SynchronousStandbys = e.server.SynchronousStandbys
	for _, server := range []postgres.Server{wal, role, standbys} {
		if err := replication.CheckServer(server); err != nil {
			problems = append(problems, fromError(e.streamLevel(), err))
		}
	}
	return orPassed(problems, "wal_level is logical, and the role may replicate"), nil
}

func (e *exam) checkSenders(ctx context.Context) ([]Finding, error) {
	var used, limit int
	err := e.conn.QueryRow(ctx, "SELECT count(*), current_setting('max_wal_senders')::int FROM pg_stat_replication").Scan(&used, &limit)
	raise := fmt.Sprintf("ALTER SYSTEM SET max_wal_senders = %d; and restart Postgres", limit+4)
	switch {
	case err != nil:
		return nil, err
	case used >= limit && e.slot.ActivePID != 0:
		return problem(Warned, raise, "all %d WAL senders are in use, so the relay may find none when it reconnects", limit), nil
	case used >= limit:
		return problem(e.streamLevel(), raise, "none of the %d WAL senders is free", limit), nil
	case e.server.MayReplicate && e.server.WALLevel == capable.WALLevel:
		conn, err := replication.Dial(ctx, e.cfg, e.server)
		if err != nil {
			return problem(e.streamLevel(), "connect to Postgres directly, or through a pooler that passes replication on", "%v", err), nil
		}
		conn.Close()
	}
	return found(Passed, "%d of %d WAL senders are free", limit-used, limit), nil
}

// checkTransactions goes by the number of later transactions where the role may not see when one began.
func (e *exam) checkTransactions(ctx context.Context) ([]Finding, error) {
	const old = "coalesce(now() - %s > interval '5 minutes', age(%s) > 100000)"
	var anyOld bool
	err := e.conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND `+
		fmt.Sprintf(old, "xact_start", "backend_xid")+`) OR EXISTS (SELECT FROM pg_prepared_xacts WHERE `+fmt.Sprintf(old, "prepared", "transaction")+")").Scan(&anyOld)
	if err != nil || !anyOld {
		return passedUnless(err, "no writing transaction has been open for long")
	}
	writer, err := replication.OldestWriter(ctx, e.conn)
	return problem(Warned, "let it end, or run SELECT pg_terminate_backend(PROCESS); for a prepared one, COMMIT PREPARED or ROLLBACK PREPARED",
		"an old transaction keeps WAL in the slot, and holds up a new slot: %s", writer), err
}

func passedUnless(err error, format string, args ...any) ([]Finding, error) {
	if err != nil {
		return nil, err
	}
	return found(Passed, format, args...), nil
}
