package table

import (
	"context"
	"fmt"
	"math"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// writerSQL is the whole id of the transaction that wrote a catalog row, or a later one if the row is very old.
const writerSQL = "(SELECT next - ((next - xmin::text::bigint) & 4294967295) FROM CAST(pg_snapshot_xmax(pg_current_snapshot())::text AS bigint) next)"

// UnsentPredateColumn reports whether an unsent row may have been written before a column was added or got its name.
//
// A later transaction id does not prove a later row, as ALTER TABLE gets its own before it has its lock.
// Together with a value in a new column that has no default, it does.
func (t *Table) UnsentPredateColumn(ctx context.Context, db postgres.Querier, confirmed checkpoint.Snapshot, replaced checkpoint.Replacement) (bool, error) {
	condition := checkpoint.Everything
	if column, _ := t.Column(replaced.Name); replaced.New && column.Default == "" && !column.Late {
		condition = fmt.Sprintf("%s IS NULL OR %s <= (SELECT %s FROM pg_attribute WHERE attrelid = %d AND attnum = %d)",
			postgres.Identifier(column.Name), t.TxIDSQL(), writerSQL, t.OID, column.Number)
	}
	return t.mayHaveUnsent(ctx, db, confirmed, replaced.Below, condition)
}

// UnsentPredateSequence reports whether an unsent row may have been numbered before the sequence was last altered.
//
// ALTER SEQUENCE waits for the writers before it gets a transaction id, so theirs are lower, unless an earlier statement
// got the id. The catalog row's cmin shows that: the ALTER takes commands 0 and 1 of a transaction that has written nothing yet.
// An earlier LOCK TABLE gets the id without a command, so the rows' own order is checked as well.
func (t *Table) UnsentPredateSequence(ctx context.Context, db postgres.Querier, confirmed checkpoint.Snapshot, former checkpoint.Sequence) (bool, error) {
	var below int64
	err := db.QueryRow(ctx, `SELECT coalesce((SELECT `+writerSQL+` + 1 FROM pg_sequence
		WHERE seqrelid = $1 AND seqrelid = $2 AND xmax = '0' AND cmin::text = '1'), $3)`, t.Sequence, former.OID, int64(math.MaxInt64)).Scan(&below)
	if err != nil {
		return false, fmt.Errorf("look up the sequence of %s: %w", t.Name, err)
	}
	predated, err := t.mayHaveUnsent(ctx, db, confirmed, below, checkpoint.Everything)
	if err == nil && !predated {
		err = db.QueryRow(ctx, "SELECT "+t.disorderSQL(confirmed, checkpoint.Snapshot{Xmax: math.MaxInt64})).Scan(&predated)
	}
	return predated, err
}
