package postgres

import (
	"context"
	"fmt"
	"maps"

	"github.com/jackc/pgx/v5"
)

// Settings are server settings by name, for one session.
type Settings map[string]string

// Inherit, as a setting's value, leaves it as the server, the database or the role has it.
const Inherit = "\x00inherit"

// pinned overrides whatever the database or role sets. lc_monetary is left alone, as it says what a stored amount means.
var pinned = Settings{
	// A row has the same text from every source.
	"client_encoding":       "UTF8",
	"DateStyle":             "ISO, YMD",
	"IntervalStyle":         "postgres",
	"TimeZone":              "UTC",
	"extra_float_digits":    "3",
	"bytea_output":          "hex",
	"quote_all_identifiers": "off",

	// SQL means what the manual says, and no row is hidden without an error.
	"standard_conforming_strings": "on",
	"array_nulls":                 "on",
	"transform_null_equals":       "off",
	"row_security":                "off",
	"gin_fuzzy_search_limit":      "0",
	"client_min_messages":         "warning",
	"exit_on_error":               "off",

	// Hosts make a database read-only when its disk fills, and only a stored checkpoint frees the slot's WAL.
	"default_transaction_read_only":  "off",
	"default_transaction_isolation":  "read committed",
	"default_transaction_deferrable": "off",
	"synchronous_commit":             "on",

	// Work takes as long as it needs, and reading may pause for as long as Kafka is away.
	"statement_timeout":                   "0",
	"transaction_timeout":                 "0",
	"lock_timeout":                        "0",
	"idle_session_timeout":                "0",
	"idle_in_transaction_session_timeout": "0",
	"tcp_user_timeout":                    "0",
	"jit":                                 "off",
}

// catalogFirstSQL keeps the role's search path, which the table's own triggers and source.backfill_where may rely on.
// It only takes pg_catalog out, which is then searched first, so that nothing can stand in for a built-in function.
const catalogFirstSQL = `SELECT pg_catalog.set_config('search_path', pg_catalog.array_to_string(ARRAY(
	SELECT pg_catalog.quote_ident(name) FROM pg_catalog.unnest(pg_catalog.current_schemas(false)) name
	WHERE name OPERATOR(pg_catalog.<>) 'pg_catalog'), ','), false)
	WHERE 'pg_catalog' OPERATOR(pg_catalog.=) ANY (pg_catalog.current_schemas(false))`

// pin uses SET, since a pooler refuses most settings in the start-up message.
func pin(ctx context.Context, conn *pgx.Conn, settings Settings) error {
	all := maps.Clone(pinned)
	maps.Copy(all, settings)
	// The server cannot convert from SQL_ASCII, and would refuse a row with a stray byte for ever.
	if conn.PgConn().ParameterStatus("server_encoding") == "SQL_ASCII" {
		all["client_encoding"] = "SQL_ASCII"
	}
	var major int
	if _, err := fmt.Sscanf(conn.PgConn().ParameterStatus("server_version"), "%d", &major); err != nil || major < 17 {
		delete(all, "transaction_timeout")
	}
	var sql []byte
	for name, value := range all {
		if value != Inherit {
			sql = fmt.Appendf(sql, "SET %s = %s;", name, Literal(value))
		}
	}
	if err := conn.PgConn().Exec(ctx, string(sql)+catalogFirstSQL).Close(); err != nil {
		return fmt.Errorf("set up the Postgres session: %w", err)
	}
	return nil
}
