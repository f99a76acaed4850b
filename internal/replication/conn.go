package replication

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// FailoverSince is the first major version whose slots can follow a promotion.
const FailoverSince = 17

// ErrRefused marks a replication connection that a running server turned away.
var ErrRefused = errors.New("the server refuses a replication connection")

// Conn is a replication connection that does not stream yet.
type Conn struct {
	conn     *pgx.Conn
	cfg      *config.Config
	server   postgres.Server
	watchdog *postgres.Watchdog
}

// Dial opens a replication connection.
func Dial(ctx context.Context, cfg *config.Config, server postgres.Server) (*Conn, error) {
	watchdog := &postgres.Watchdog{Limit: postgres.SilenceLimit}
	settings := postgres.Settings{"wal_sender_timeout": fmt.Sprint(postgres.EvictAfter.Milliseconds())}
	conn, err := postgres.ConnectWatched(ctx, cfg.Postgres, settings, watchdog, func(c *pgx.ConnConfig) {
		c.RuntimeParams["replication"], c.DialFunc = "database", dialSocket(c.DialFunc)
	})
	switch {
	case err == nil:
		return &Conn{conn, cfg, server, watchdog}, nil
	case postgres.HasCode(err, pgerrcode.TooManyConnections):
		return nil, fmt.Errorf("%w (%s): raise max_wal_senders", ErrRefused, postgres.Message(err))
	case postgres.HasCode(err, pgerrcode.ProtocolViolation):
		return nil, fmt.Errorf("%w (%s): connect to Postgres directly, or through PgBouncer 1.23 or later", ErrRefused, postgres.Message(err))
	case errors.Is(err, postgres.ErrAuthentication) && cfg.Postgres.Auth == config.AuthRDSIAM:
		return nil, fmt.Errorf("%w: %w: to stream with an IAM login, set rds.iam_auth_for_replication to 1 in the parameter group", ErrRefused, err)
	case postgres.HasCode(err, pgerrcode.InsufficientPrivilege), errors.Is(err, postgres.ErrAuthentication):
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	default:
		return nil, err
	}
}

// OnWait has report called with words that complete "waiting for" while the walsender is silent and busy,
// and with none after that.
func (c *Conn) OnWait(report func(what string)) {
	c.watchdog.OnWait("decode its WAL, which takes long after a large transaction or a rewrite of any table", report)
}

// Close ends the connection, and with it any snapshot that it exported.
func (c *Conn) Close() { postgres.Close(c.conn) }

// CreateSlot makes the slot, which waits for the transactions that are open. It returns where the stream will
// begin, and the name of a snapshot that sees exactly what lies before. That lasts until the connection's next use.
func (c *Conn) CreateSlot(ctx context.Context) (start event.LSN, exported string, err error) {
	options := pglogrepl.CreateReplicationSlotOptions{Mode: pglogrepl.LogicalReplication, SnapshotAction: "EXPORT_SNAPSHOT"}
	if c.server.Major() >= FailoverSince {
		options.SnapshotAction = "(SNAPSHOT 'export', FAILOVER)"
	}
	name := c.cfg.Postgres.Slot
	created, err := c.createPatiently(ctx, name, options)
	if postgres.HasCode(err, pgerrcode.ConfigurationLimitExceeded) {
		return 0, "", event.Mistakef("cannot create slot %s (%s): drop an unused one, or raise max_replication_slots", name, postgres.Message(err))
	}
	if err != nil {
		return 0, "", fmt.Errorf("create slot %s: %w", name, err)
	}
	point, err := pglogrepl.ParseLSN(created.ConsistentPoint)
	return event.LSN(point), created.SnapshotName, err
}

// createPatiently bounds the wait for each open transaction, as the server would go on waiting after the relay was
// killed. It starts again with twice the bound, so it also gets through where long transactions always overlap.
func (c *Conn) createPatiently(ctx context.Context, name string, options pglogrepl.CreateReplicationSlotOptions) (
	created pglogrepl.CreateReplicationSlotResult, err error,
) {
	for bound := time.Minute; ; bound = min(2*bound, 24*time.Hour) {
		if err := c.conn.PgConn().Exec(ctx, fmt.Sprintf("SET lock_timeout = %d", bound.Milliseconds())).Close(); err != nil {
			return created, err
		}
		created, err = pglogrepl.CreateReplicationSlot(ctx, c.conn.PgConn(), postgres.Identifier(name), "pgoutput", options)
		if !postgres.HasCode(err, pgerrcode.LockNotAvailable) {
			return created, err
		}
	}
}

// enableFailover upgrades a slot that was adopted, or made on an older server.
func (c *Conn) enableFailover(ctx context.Context, slot Slot) error {
	if slot.Failover || c.server.Major() < FailoverSince {
		return nil
	}
	// The command would wait for a slot that is in use.
	if err := slot.CheckFree(); err != nil {
		return err
	}
	return c.conn.PgConn().Exec(ctx, "ALTER_REPLICATION_SLOT "+postgres.Identifier(slot.Name)+" (FAILOVER)").Close()
}

// OldestWriter describes the oldest open transaction that has written, for which a new slot must wait.
func OldestWriter(ctx context.Context, db postgres.Querier) (description string, err error) {
	err = db.QueryRow(ctx, `SELECT coalesce((SELECT description FROM (
			SELECT age(backend_xid), format('process %s of role %s in database %s', pid, usename, datname)
			FROM pg_stat_activity WHERE backend_xid IS NOT NULL
			UNION ALL SELECT age(transaction), format('prepared transaction %L', gid) FROM pg_prepared_xacts
		) writers (age, description) ORDER BY age DESC LIMIT 1), 'none')`).Scan(&description)
	return description, err
}
