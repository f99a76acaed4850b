package inbox

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"log/slog"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/inbox"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// formatVersion is that of inbox.Schema, which refuses to run over a higher one. Programs run their copy of it as a
// migration, so the number rises only when the marks or their functions change, and not for the command's own tables.
const formatVersion = 1

//go:embed offsets.sql
var offsetsSQL string

const tablesSQL = `
-- Where ` + "`outbox-relay inbox`" + ` puts each event, once. The application deletes a row as it acts on it.
CREATE TABLE IF NOT EXISTS %s (
    seq         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    received_at timestamptz NOT NULL DEFAULT now(),
    consumer    text NOT NULL,
    topic       text NOT NULL,
    event_id    text NOT NULL,
    key         bytea,
    payload     bytea,
    headers     jsonb NOT NULL
);

-- Where it puts records that have no event id, for an operator to look at.
CREATE TABLE IF NOT EXISTS outbox_relay_inbox.rejected (
    consumer        text NOT NULL,
    topic           text NOT NULL,
    kafka_partition integer NOT NULL,
    kafka_offset    bigint NOT NULL,
    -- A topic that is made again uses the same offsets for other records.
    kafka_millis    bigint NOT NULL,
    received_at     timestamptz NOT NULL DEFAULT now(),
    key             bytea,
    payload         bytea,
    headers         jsonb NOT NULL,
    PRIMARY KEY (consumer, topic, kafka_partition, kafka_offset, kafka_millis)
);
`

const grantsSQL = `
GRANT USAGE ON SCHEMA outbox_relay_inbox TO %[1]s;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA outbox_relay_inbox TO %[1]s;
-- Pruning locks the marks that it deletes, which takes UPDATE.
GRANT SELECT, INSERT, UPDATE, DELETE ON outbox_relay_inbox.marks TO %[1]s;
GRANT SELECT, INSERT, DELETE ON outbox_relay_inbox.rejected, %[2]s TO %[1]s;
GRANT SELECT, INSERT, UPDATE ON outbox_relay_inbox.offsets TO %[1]s;
`

// SetupSQL is the whole set-up, for a migration or an administrator to run. It grants role what a consumer needs.
func SetupSQL(table config.TableName, role string) string {
	sql := inbox.Schema
	grants := fmt.Sprintf(grantsSQL, postgres.Identifier(role), postgres.Table(table))
	if table.Schema != "public" {
		sql += "\nCREATE SCHEMA IF NOT EXISTS " + postgres.Identifier(table.Schema) + ";\n"
		grants += fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s;\n", postgres.Identifier(table.Schema), postgres.Identifier(role))
	}
	return sql + fmt.Sprintf(tablesSQL, postgres.Table(table)) + "\n" + offsetsSQL + grants
}

// Install sets the inbox up for the connecting role, and reports whether anything was missing.
func Install(ctx context.Context, cfg *config.Config) (changed bool, err error) {
	conn, err := postgres.Connect(ctx, cfg.Postgres, postgres.Settings{"lock_timeout": "10s"})
	if err != nil {
		return false, err
	}
	defer postgres.Close(conn)
	if verify(ctx, conn, cfg.Inbox) == nil {
		return false, nil
	}
	if prepare(ctx, conn, cfg.Inbox) == nil {
		return true, nil
	}
	// A table of that name that is not an inbox fails the check, and then nothing stays behind.
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, SetupSQL(cfg.Inbox.Table, conn.Config().User)); err != nil {
			return err
		}
		return verify(ctx, conn, cfg.Inbox)
	})
	if err != nil {
		return false, fmt.Errorf("install the inbox: %w", explainPrivilege(err))
	}
	return true, nil
}

// prepare adds the table of offsets to an inbox that was installed without one, and then verifies the inbox.
func prepare(ctx context.Context, conn *pgx.Conn, cfg config.Inbox) error {
	var outdated bool
	err := conn.QueryRow(ctx, `SELECT outbox_relay_inbox.format_version() = $1 AND to_regclass('outbox_relay_inbox.rejected') IS NOT NULL
		AND to_regclass('outbox_relay_inbox.offsets') IS NULL`, formatVersion).Scan(&outdated)
	// If that failed, verify says why.
	if err == nil && outdated {
		_, err := conn.Exec(ctx, offsetsSQL)
		if postgres.HasCode(err, pgerrcode.InsufficientPrivilege) {
			return event.Mistakef("the inbox lacks the table outbox_relay_inbox.offsets, and this role may not add it (%s): "+
				"run `outbox-relay init --inbox` once with the URL of the schema's owner; the records wait in Kafka", postgres.Message(err))
		}
		if err != nil {
			return fmt.Errorf("add the table outbox_relay_inbox.offsets: %w", err)
		}
		slog.Info("added the table outbox_relay_inbox.offsets")
	}
	return verify(ctx, conn, cfg)
}

// verify proves that records can be stored, by storing none.
func verify(ctx context.Context, conn *pgx.Conn, cfg config.Inbox) error {
	if encoding := conn.PgConn().ParameterStatus("server_encoding"); encoding != "UTF8" && encoding != "SQL_ASCII" {
		return event.Mistakef("the database's encoding %s cannot hold every id and header: use a UTF8 database", encoding)
	}
	var version int
	err := conn.QueryRow(ctx, "SELECT outbox_relay_inbox.format_version()").Scan(&version)
	if err == nil && version != formatVersion {
		return event.Mistakef("the inbox in the database has format %d, and this outbox-relay knows format %d: upgrade it", version, formatVersion)
	}
	if err == nil {
		// Installing needs no consumer's name, but a claim does.
		cfg.Consumer = cmp.Or(cfg.Consumer, "unnamed")
		_, err = newBatch(cfg).storeEvents(ctx, &session{conn: conn}, newOffsetUpdate(consumer.Identity{}))
	}
	if err == nil {
		_, err = conn.Exec(ctx, "UPDATE outbox_relay_inbox.offsets SET next_offset = next_offset WHERE false")
	}
	if err == nil {
		_, err = countRejected(ctx, conn, cfg.Consumer)
	}
	switch {
	case postgres.HasCode(err, pgerrcode.InvalidSchemaName, pgerrcode.UndefinedFunction, pgerrcode.UndefinedTable):
		return event.Mistakef("the inbox is not installed (%s): run `outbox-relay init --inbox`", postgres.Message(err))
	case postgres.HasCode(err, pgerrcode.UndefinedColumn, pgerrcode.DatatypeMismatch, pgerrcode.WrongObjectType):
		return event.Mistakef("%s is not an inbox table (%s): name a new table in inbox.table", cfg.Table, postgres.Message(err))
	}
	return explainPrivilege(err)
}

func explainPrivilege(err error) error {
	if postgres.HasCode(err, pgerrcode.InsufficientPrivilege) {
		return event.Mistakef("%s: have an administrator run the SQL from `outbox-relay init --inbox --print`", postgres.Message(err))
	}
	return err
}
