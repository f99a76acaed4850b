// Package table knows the outbox table: its shape, how to read its rows, and how to set it up and trim it.
package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/route"
)

// The triggers of a tracked table, and the comment on RowTrigger where init made the table itself.
const (
	RowTrigger      = "outbox_relay_guard_row"
	TruncateTrigger = "outbox_relay_guard_truncate"
	ReceiptTrigger  = "outbox_relay_guard_receipt"
	MadeByInit      = "Tracked since the table was made."
)

// ErrMissing marks the error for a table that does not exist.
var ErrMissing = errors.New("does not exist")

// Table is the outbox table as the catalog has it now.
type Table struct {
	Name        config.TableName
	OID         uint32
	Partitioned bool
	Columns     []Column
	// Tracked says that the table is a provable second copy of the stream: it has the columns, index and triggers.
	Tracked bool
	// MadeByInit says that no row predates the tracking, so that none can have been sent by something else.
	MadeByInit bool
	// Sequence is the OID of the sequence behind seq, if there is one.
	Sequence uint32

	outbox  config.Outbox
	mapping *route.Mapping
}

// Column is a column of the table.
type Column struct {
	event.Column
	// Declared differs from Type for a domain.
	Declared  uint32
	Generated bool
	// Late is set if it was added with one value for all the rows that were there.
	Late bool
}

// TrackedSQL is a condition that holds while the table with the given OID is tracked.
func TrackedSQL(oid string, names route.Columns) string {
	// The partitions' copies of the triggers are found through their function, which takes no lock.
	return fmt.Sprintf(`((SELECT count(*) FROM pg_trigger WHERE tgrelid = %[1]s AND tgenabled = 'A' AND tgname IN ('%[2]s', '%[3]s', '%[4]s'))
			= (SELECT CASE relkind WHEN 'p' THEN 3 ELSE 2 END FROM pg_class WHERE oid = %[1]s)
		AND NOT EXISTS (SELECT FROM pg_trigger root
			JOIN pg_depend uses ON uses.refclassid = 'pg_proc'::regclass AND uses.refobjid = root.tgfoid AND uses.classid = 'pg_trigger'::regclass
			JOIN pg_trigger part ON part.oid = uses.objid
			WHERE root.tgrelid = %[1]s AND root.tgname = '%[4]s' AND part.tgname IN ('%[2]s', '%[4]s') AND part.tgenabled <> 'A')
		AND %[5]s)`, oid, RowTrigger, TruncateTrigger, ReceiptTrigger, IndexedSQL(oid, names))
}

// IndexedSQL is a condition that holds while the table with the given OID has the tracking columns and their index.
func IndexedSQL(oid string, names route.Columns) string {
	return fmt.Sprintf(`EXISTS (SELECT FROM pg_index i
			JOIN pg_attribute txid ON txid.attrelid = i.indrelid AND txid.attnum = i.indkey[0]
			JOIN pg_attribute seq ON seq.attrelid = i.indrelid AND seq.attnum = i.indkey[1]
			WHERE i.indrelid = %s AND i.indisvalid AND i.indpred IS NULL AND txid.attname = %s AND seq.attname = %s
			  AND txid.atthasdef AND txid.attnotnull AND (seq.attidentity <> '' OR NOT seq.attislocal))`,
		oid, postgres.Literal(names.TxID), postgres.Literal(names.Seq))
}

const inheritedFromSQL = "(c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))"

// Describe reads the table's shape from the catalog. It needs no privilege on the table.
func Describe(ctx context.Context, db postgres.Querier, cfg *config.Config) (*Table, error) {
	t := &Table{Name: cfg.Outbox.Table, outbox: cfg.Outbox, mapping: cfg.Mapping()}
	var kind, persistence string
	var inheritedFrom bool
	err := db.QueryRow(ctx, `
		SELECT c.oid, c.relkind::text, c.relpersistence::text, `+inheritedFromSQL+`, `+TrackedSQL("c.oid", cfg.Outbox.Columns)+`,
		       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = $3 AND obj_description(oid, 'pg_trigger') = $4),
		       coalesce((SELECT d.objid FROM pg_depend d JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
		                 WHERE d.classid = 'pg_class'::regclass AND d.refclassid = 'pg_class'::regclass AND d.refobjid = c.oid
		                   AND d.deptype = 'i' AND a.attname = $5), 0)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $1 AND c.relname = $2`,
		t.Name.Schema, t.Name.Name, RowTrigger, MadeByInit, cfg.Outbox.Columns.Seq).
		Scan(&t.OID, &kind, &persistence, &inheritedFrom, &t.Tracked, &t.MadeByInit, &t.Sequence)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, config.Errorf("table %s %w: correct outbox.table (names keep their case), or make it with `outbox-relay init`", t.Name, ErrMissing)
	case err != nil:
		return nil, fmt.Errorf("describe table %s: %w", t.Name, err)
	case kind != "r" && kind != "p":
		return nil, config.Errorf("%s is not a table: set outbox.table to the table that the application inserts into", t.Name)
	case inheritedFrom:
		return nil, config.Errorf("other tables inherit from %s, and the stream would leave their rows out: use declarative partitioning", t.Name)
	case persistence != "p":
		return nil, config.Errorf("table %s is unlogged, so a crash would lose its events: ALTER TABLE %s SET LOGGED", t.Name, t.SQL())
	}
	t.Partitioned = kind == "p"
	return t, t.readColumns(ctx, db)
}

func (t *Table) readColumns(ctx context.Context, db postgres.Querier) (err error) {
	rows, _ := db.Query(ctx, `
		WITH RECURSIVE typed AS (
			SELECT attnum, attname, atttypid AS declared, atttypid AS base, atttypmod AS modifier, attnotnull, attgenerated <> '' AS generated,
			       atthasmissing
			FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
			UNION ALL
			SELECT attnum, attname, declared, typbasetype, typtypmod, attnotnull, generated, atthasmissing
			FROM typed JOIN pg_type ON oid = base AND typtype = 'd')
		SELECT attname, base, modifier, attnotnull, declared, generated, atthasmissing,
		       coalesce((SELECT pg_get_expr(adbin, 0) FROM pg_attrdef WHERE adrelid = $1 AND adnum = attnum AND NOT generated), '')
		FROM typed JOIN pg_type ON oid = base AND typtype <> 'd' ORDER BY attnum`, t.OID)
	t.Columns, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (c Column, err error) {
		return c, row.Scan(&c.Name, &c.Type, &c.Modifier, &c.NotNull, &c.Declared, &c.Generated, &c.Late, &c.Default)
	})
	if err != nil {
		return fmt.Errorf("read the columns of %s: %w", t.Name, err)
	}
	return nil
}

// Unchanged reports whether the name still leads to this table, and it is still tracked or still plain.
func (t *Table) Unchanged(ctx context.Context, db postgres.Querier) (same bool, err error) {
	err = db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.oid = $1 AND n.nspname = $2 AND c.relname = $3 AND NOT `+inheritedFromSQL+` AND `+TrackedSQL("c.oid", t.outbox.Columns)+` = $4)`,
		t.OID, t.Name.Schema, t.Name.Name, t.Tracked).Scan(&same)
	return same, err
}

// HasPartition reports whether a relation is one of the table's partitions, at any depth.
func (t *Table) HasPartition(ctx context.Context, db postgres.Querier, oid uint32) (has bool, err error) {
	err = db.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_partition_ancestors($1::oid) WHERE relid = $2::oid)", oid, t.OID).Scan(&has)
	return has, err
}

// SQL is the table's quoted name.
func (t *Table) SQL() string { return postgres.Table(t.Name) }

// Column finds a column by its exact name.
func (t *Table) Column(name string) (Column, bool) {
	i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == name })
	if i < 0 {
		return Column{}, false
	}
	return t.Columns[i], true
}

// Mapped returns the columns that records are made of, which is the shape of the rows that this package reads.
func (t *Table) Mapped() []event.Column {
	var columns []event.Column
	for _, name := range t.mapping.Columns() {
		if column, found := t.Column(name); found {
			columns = append(columns, column.Column)
		}
	}
	return columns
}

// Router checks the mapping against the table, and binds it to the shape that Mapped gives.
func (t *Table) Router() (*route.Router, error) {
	router, err := t.mapping.Bind(t.Mapped())
	if missing, ok := errors.AsType[*route.MissingColumnError](err); ok {
		names := make([]string, len(t.Columns))
		for i, column := range t.Columns {
			names[i] = column.Name
		}
		return nil, config.Errorf("table %s has no column %q: set %s to one of %s", t.Name, missing.Column, missing.Setting, strings.Join(names, ", "))
	}
	if err != nil {
		return nil, config.Errorf("table %s: %w", t.Name, err)
	}
	for _, name := range t.mapping.Columns() {
		if column, _ := t.Column(name); column.Generated {
			return nil, config.Errorf("column %q of %s is generated, and the stream leaves such columns out: map the columns that it is made from", name, t.Name)
		}
	}
	return router, nil
}

// Complete adds what a Relation message leaves out, for the columns that still have their type.
func (t *Table) Complete(streamed []event.Column) []event.Column {
	columns := slices.Clone(streamed)
	for i, streamed := range columns {
		current, found := t.Column(streamed.Name)
		if found && current.Declared == streamed.Type {
			columns[i].Type, columns[i].NotNull, columns[i].Default = current.Type, current.NotNull, current.Default
			if current.Declared != current.Type {
				columns[i].Modifier = current.Modifier
			}
		}
	}
	return columns
}

// Order lists the columns that give the order of rows which no snapshot tracks: seq, else an integer id,
// else the time of creation. It is empty if the table does not hold that order.
func (t *Table) Order() []string {
	var order []string
	names := t.outbox.Columns
	for _, name := range []string{names.Seq, names.ID} {
		if column, _ := t.Column(name); slices.Contains([]uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID}, column.Type) {
			order = append(order, name)
		}
	}
	for _, name := range []string{names.CreatedAt, names.Timestamp} {
		if _, found := t.Column(name); found {
			order = append(order, name)
		}
	}
	return order
}

// HoldsOrder reports whether Order tells apart even the oldest rows, which the columns that init --track adds do not.
func (t *Table) HoldsOrder() bool {
	return slices.ContainsFunc(t.Order(), func(name string) bool {
		column, _ := t.Column(name)
		return !column.Late
	})
}

// HasCreated reports whether the table holds each row's time of creation.
func (t *Table) HasCreated() bool {
	column, _ := t.Column(t.outbox.Columns.CreatedAt)
	return column.Type == pgtype.TimestamptzOID || column.Type == pgtype.TimestampOID
}

// CreatedSQL is a row's time of creation as a timestamptz, or NULL if the table does not hold it.
func (t *Table) CreatedSQL() string {
	if !t.HasCreated() {
		return "NULL::timestamptz"
	}
	return postgres.Identifier(t.outbox.Columns.CreatedAt) + "::timestamptz"
}

// SeqSQL is the quoted name of the seq column.
func (t *Table) SeqSQL() string { return postgres.Identifier(t.outbox.Columns.Seq) }

// TxIDSQL is the quoted name of the txid column.
func (t *Table) TxIDSQL() string { return postgres.Identifier(t.outbox.Columns.TxID) }

// HighSeqSQL gives the last seq that was handed out. Read after a snapshot, it bounds the seq of every row in it.
func (t *Table) HighSeqSQL() string {
	if !t.Tracked {
		return "0::bigint"
	}
	return fmt.Sprintf("coalesce(pg_sequence_last_value(%d), 0)", t.Sequence)
}
