package table

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// keptRuns bounds the length of the condition that FromNow returns.
const keptRuns = 1000

// FromNow returns a condition for the rows of any table that are committed from now on. It goes by xmin,
// so an older row meets it too once it is updated or rewritten, unless its number shows that it is older.
func (r *Reader) FromNow(ctx context.Context) (string, error) {
	var xmax int64
	var open []int64
	// A snapshot lists no subtransactions, yet their ids are what rows carry.
	err := r.conn.QueryRow(ctx, `SELECT xmax, ARRAY(SELECT id FROM generate_series(xmin, xmax - 1) id
			WHERE NOT pg_visible_in_snapshot(id::text::xid8, now) OR pg_xact_status(id::text::xid8) = 'in progress')
		FROM (SELECT now, pg_snapshot_xmin(now)::text::bigint, pg_snapshot_xmax(now)::text::bigint FROM pg_current_snapshot() now) bounds (now, xmin, xmax)`).
		Scan(&xmax, &open)
	if err != nil {
		return "", r.explain(err)
	}
	later := writtenAfterSQL(checkpoint.Snapshot{Xmax: xmax, Running: open})
	older, err := r.numberedSQL(ctx, "NOT "+later)
	if err != nil {
		return "", r.explain(err)
	}
	return "(" + later + " AND (" + older + ") IS NOT TRUE)", nil
}

// writtenAfterSQL is a condition for the rows that were inserted, updated or rewritten by a transaction that the snapshot does not see.
func writtenAfterSQL(snapshot checkpoint.Snapshot) string {
	open := slices.Clone(snapshot.Running)
	for i := range open {
		open[i] &= math.MaxUint32
	}
	return fmt.Sprintf("(age(xmin) BETWEEN 0 AND age('%d'::xid) OR xmin::text::bigint = ANY ('{%s}'::bigint[]))",
		snapshot.Xmax&math.MaxUint32, checkpoint.JoinIDs(open))
}

// numberedSQL returns a condition that names rows which now meet the given one by their numbers, which an update keeps.
// It names none unless a sequence fills an order column. An open transaction may hold any number that is missing,
// so it lists the longest runs without a hole. It lapses if the sequence is restarted, which gives that a new file.
func (r *Reader) numberedSQL(ctx context.Context, condition string) (string, error) {
	var name string
	var sequence, file uint32
	err := r.conn.QueryRow(ctx, `SELECT attname, s.oid, s.relfilenode FROM pg_attribute
			JOIN pg_class s ON s.oid = pg_get_serial_sequence(attrelid::regclass::text, attname)::regclass
			JOIN pg_sequence ON seqrelid = s.oid AND NOT seqcycle
		WHERE attrelid = $1 AND attname = ANY ($2::text[]) ORDER BY attnum LIMIT 1`, r.table.OID, r.table.Order()).Scan(&name, &sequence, &file)
	if errors.Is(err, pgx.ErrNoRows) {
		return "false", nil
	}
	if err != nil {
		return "", err
	}
	column := postgres.Identifier(name) + "::bigint"
	var edges []int64
	err = r.conn.QueryRow(ctx, fmt.Sprintf(`SELECT ARRAY(SELECT unnest(edges) FROM (
			SELECT ARRAY[min(n), max(n) + 1] AS edges FROM (SELECT %[1]s AS n, %[1]s - dense_rank() OVER (ORDER BY %[1]s) AS run %[2]s) numbers
			WHERE n IS NOT NULL GROUP BY run ORDER BY count(*) DESC LIMIT %[3]d) runs ORDER BY 1)`, column, r.from(condition), keptRuns)).Scan(&edges)
	return fmt.Sprintf("width_bucket(%s, '{%s}'::bigint[]) %% 2 = 1 AND pg_relation_filenode(%d) = %d",
		column, checkpoint.JoinIDs(edges), sequence, file), err
}

// AsListedSQL narrows a condition to the rows that met it in a slot's snapshot, as the later ones are in the slot.
// If fewer than their total are left untouched, one may have been updated and look later, so it then leaves none out.
func (t *Table) AsListedSQL(condition string, snapshot checkpoint.Snapshot, total int64) string {
	return fmt.Sprintf("(%[1]s\n) AND (NOT %[2]s OR (SELECT count(*) FROM %[3]s WHERE (%[1]s\n) AND NOT %[2]s) <> %[4]d)",
		condition, writtenAfterSQL(snapshot), t.SQL(), total)
}

// Count counts the rows that meet a condition.
func (r *Reader) Count(ctx context.Context, condition string) (count int64, err error) {
	if err := r.conn.QueryRow(ctx, "SELECT count(*)"+r.from(condition)).Scan(&count); err != nil {
		return 0, r.explain(err)
	}
	return count, nil
}
