package table

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/decode"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// pageRows is how many rows one round trip brings.
const pageRows = 10_000

// ByIndex keeps a session's plans on the index whatever the statistics say, which lag far behind a queue's content.
var ByIndex = postgres.Settings{
	"enable_seqscan":                  "off",
	"enable_bitmapscan":               "off",
	"max_parallel_workers_per_gather": "0",
	"plan_cache_mode":                 "force_custom_plan",
	"cursor_tuple_fraction":           "1",
	"work_mem":                        "32MB",
}

// Row is a row read from the table. Its values are valid until the visitor returns.
type Row struct {
	// Values has the shape of Table.Mapped.
	Values event.Row
	// Seq is zero unless the table is tracked.
	Seq int64
	// Created is the time of reading if the table does not hold it.
	Created time.Time
}

// Reader reads rows on a connection of its own, one job at a time. It holds no snapshot while it waits for Kafka.
type Reader struct {
	table *Table
	conn  *pgx.Conn
	relay string
	limit config.Size
	// selection lists the mapped columns, then seq and the time of creation; formats gives each one's wire format.
	selection string
	formats   []int16
	mapped    []event.Column
}

// OpenReader connects.
func OpenReader(ctx context.Context, cfg *config.Config, t *Table) (*Reader, error) {
	limit := cfg.Source.MaxRowSize
	conn, err := postgres.Connect(ctx, cfg.Postgres, ByIndex, postgres.ForBulkReading(limit))
	if err != nil {
		return nil, err
	}
	r := &Reader{table: t, conn: conn, relay: cfg.Name, limit: limit, mapped: t.Mapped()}
	var selection []string
	for _, column := range r.mapped {
		selection, r.formats = append(selection, postgres.Identifier(column.Name)), append(r.formats, pgtype.TextFormatCode)
	}
	seq := "0::bigint"
	if t.Tracked {
		seq = t.SeqSQL() + "::bigint"
	}
	r.selection = strings.Join(append(selection, seq+" AS outbox_relay_seq", t.CreatedSQL()+" AS outbox_relay_created"), ", ")
	r.formats = append(r.formats, pgtype.BinaryFormatCode, pgtype.BinaryFormatCode)
	return r, nil
}

// Close ends the connection.
func (r *Reader) Close() { postgres.Close(r.conn) }

// visitRows runs a query that selects r.selection. If visit fails, the remaining rows are read and dropped.
func (r *Reader) visitRows(ctx context.Context, sql string, params [][]byte, visit func(*Row) error) (count int, err error) {
	result := r.conn.PgConn().ExecParams(ctx, sql, params, nil, nil, r.formats)
	mapped, now := len(r.mapped), time.Now()
	err = r.checkTypes(result.FieldDescriptions())
	var row Row
	for err == nil && result.NextRow() {
		values := result.Values()
		row.Values, row.Seq, row.Created = values[:mapped], int64(binary.BigEndian.Uint64(values[mapped])), now
		if created := values[mapped+1]; created != nil {
			if at := decode.Time(created); at.Before(now) {
				row.Created = at
			}
		}
		count, err = count+1, visit(&row)
	}
	if _, readErr := result.Close(); readErr != nil {
		return count, r.explain(readErr)
	}
	return count, err
}

// checkTypes fails if a migration has changed a type since the table was described, as the text of a value goes by its type.
func (r *Reader) checkTypes(fields []pgconn.FieldDescription) error {
	for i, column := range r.mapped {
		if i < len(fields) && (fields[i].DataTypeOID != column.Type || fields[i].TypeModifier != column.Modifier) {
			return r.explain(fmt.Errorf("the type of column %q has changed", column.Name))
		}
	}
	return nil
}

func (r *Reader) explain(err error) error {
	if large, ok := errors.AsType[*pgproto3.ExceededMaxBodyLenErr](err); ok {
		return &config.RowSizeError{Size: config.Size(large.ActualBodyLen), Limit: r.limit}
	}
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && server.Code == pgerrcode.InsufficientPrivilege {
		return config.Errorf("cannot read table %s (%s): have a DBA run the grants that `outbox-relay init --print` gives, "+
			"and exempt the role from row security", r.table.Name, server.Message)
	}
	return fmt.Errorf("read table %s: %w", r.table.Name, err)
}
