// Package postgres opens connections with the settings that every part relies on, and quotes text for SQL.
package postgres

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

// applicationName identifies every connection to the server, whatever the URL says.
const applicationName = "outbox-relay"

const (
	// EvictAfter is how long Postgres bears with a silent leader before it frees the lock and the slot.
	EvictAfter = 8 * time.Second
	// SilenceLimit is how long the server may take over something quick before its connection counts as dead.
	SilenceLimit = 15 * time.Second

	connectTimeout = 5 * time.Second
	closeTimeout   = time.Second
)

// Settings are server settings by name, for one session.
type Settings map[string]string

// pinned overrides whatever the database or role sets, so that a row has the same text from every source
// and no row is hidden without an error.
var pinned = Settings{
	"client_encoding":                     "UTF8",
	"DateStyle":                           "ISO, YMD",
	"IntervalStyle":                       "postgres",
	"TimeZone":                            "UTC",
	"extra_float_digits":                  "3",
	"bytea_output":                        "hex",
	"standard_conforming_strings":         "on",
	"client_min_messages":                 "warning",
	"default_transaction_isolation":       "read committed",
	"row_security":                        "off",
	"statement_timeout":                   "0",
	"lock_timeout":                        "0",
	"idle_session_timeout":                "0",
	"idle_in_transaction_session_timeout": "0",
	"jit":                                 "off",
}

// Querier is a connection or a transaction.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// Option adjusts a connection before it is opened.
type Option func(*pgx.ConnConfig)

// Connect opens a session on the primary, with the pinned settings and then the given ones.
// It refuses a transaction pooler first, which would pass those on to the application.
// Files and credentials are read afresh each time.
func Connect(ctx context.Context, cfg config.Postgres, settings Settings, options ...Option) (*pgx.Conn, error) {
	conn, err := dial(ctx, cfg, options...)
	if err != nil {
		return nil, err
	}
	setUp, cancel := context.WithTimeout(ctx, SilenceLimit)
	defer cancel()
	if err = refusePooler(setUp, conn, cfg); err == nil {
		err = pin(setUp, conn, settings)
	}
	if err != nil {
		Close(conn)
		return nil, err
	}
	return conn, nil
}

// Observe opens a session that can change nothing, and that gives up where it would queue behind a migration.
func Observe(ctx context.Context, cfg config.Postgres, options ...Option) (*pgx.Conn, error) {
	return Connect(ctx, cfg, Settings{"default_transaction_read_only": "on", "lock_timeout": "2s"}, options...)
}

// dial sets nothing, so it leaves no trace in a session that a pooler shares.
func dial(ctx context.Context, cfg config.Postgres, options ...Option) (*pgx.Conn, error) {
	parsed, err := parse(ctx, cfg)
	if err != nil {
		return nil, err
	}
	for _, option := range options {
		option(parsed)
	}
	conn, err := pgx.ConnectConfig(ctx, parsed)
	if err != nil {
		return nil, explainConnect(err)
	}
	return conn, nil
}

// Close ends a session without waiting long for a server that has gone.
func Close(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = conn.Close(ctx)
}

func parse(ctx context.Context, cfg config.Postgres) (*pgx.ConnConfig, error) {
	parsed, err := pgx.ParseConfig(string(cfg.URL))
	if err != nil {
		return nil, explainURL(err)
	}
	if err := applyClientOptions(&parsed.Config); err != nil {
		return nil, err
	}
	parsed.RuntimeParams["application_name"] = applicationName
	if parsed.ConnectTimeout == 0 {
		parsed.ConnectTimeout = connectTimeout
	}
	if parsed.ValidateConnect == nil {
		parsed.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	return parsed, supplyPassword(ctx, cfg, parsed)
}

// pin uses SET, since a pooler refuses most settings in the start-up message.
func pin(ctx context.Context, conn *pgx.Conn, settings Settings) error {
	all := maps.Clone(pinned)
	maps.Copy(all, settings)
	// The server cannot convert from SQL_ASCII, and would refuse a row with a stray byte for ever.
	if conn.PgConn().ParameterStatus("server_encoding") == "SQL_ASCII" {
		all["client_encoding"] = "SQL_ASCII"
	}
	var sql []byte
	for name, value := range all {
		sql = fmt.Appendf(sql, "SET %s = %s;", name, Literal(value))
	}
	if err := conn.PgConn().Exec(ctx, string(sql)).Close(); err != nil {
		return fmt.Errorf("set up the Postgres session: %w", err)
	}
	return nil
}
