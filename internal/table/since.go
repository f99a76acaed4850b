package table

import (
	"context"
	"fmt"
	"math"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
)

// FromNow returns a condition for the rows of any table that are committed from now on. It goes by xmin,
// so an older row meets it too once it is updated or rewritten.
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
	for i := range open {
		open[i] &= math.MaxUint32
	}
	return fmt.Sprintf("(age(xmin) BETWEEN 0 AND age('%d'::xid) OR xmin::text::bigint = ANY ('{%s}'::bigint[]))",
		xmax&math.MaxUint32, checkpoint.JoinIDs(open)), nil
}

// Count counts the rows that meet a condition.
func (r *Reader) Count(ctx context.Context, condition string) (count int64, err error) {
	if err := r.conn.QueryRow(ctx, "SELECT count(*)"+r.from(condition)).Scan(&count); err != nil {
		return 0, r.explain(err)
	}
	return count, nil
}
