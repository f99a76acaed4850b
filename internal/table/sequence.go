package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// ErrRewound marks unsent rows whose seq does not give their order.
var ErrRewound = errors.New("the sequence was set back")

// CheckOrder fails with ErrRewound if the rows between two snapshots were numbered on both sides of a setval, which
// the catalog does not show. Then one of them is above highSeq or, once the sequence has caught up, two have one number.
func (r *Reader) CheckOrder(ctx context.Context, from, to checkpoint.Snapshot, highSeq int64) error {
	if from.Covers(to) {
		return nil
	}
	t := r.table
	// From Postgres 18, a sequence that the role may not read looks unused.
	results, err := r.conn.PgConn().Exec(ctx, t.beginReadingSQL()+fmt.Sprintf(`SELECT FROM (%s OFFSET 0) keys
		HAVING max(seq) > %d AND has_sequence_privilege(%d::oid, 'SELECT, USAGE') OR count(DISTINCT seq) < count(*); COMMIT`,
		betweenSQL(t.keysSQL(), from, to), highSeq, t.Sequence)).ReadAll()
	if err != nil {
		return r.explain(err)
	}
	if results[len(results)-2].CommandTag.RowsAffected() > 0 {
		return fmt.Errorf("%w, so column %q of %s does not give the order of the unsent rows", ErrRewound, t.outbox.Columns.Seq, t.Name)
	}
	return nil
}

// PublishesSeq reports whether seq is part of the records.
func (t *Table) PublishesSeq() bool {
	return slices.Contains(t.mapping.Columns(), t.outbox.Columns.Seq)
}

// Reorder gives the rows that a snapshot does not see new numbers, in the best order that the table holds without seq.
func (t *Table) Reorder(ctx context.Context, tx pgx.Tx, confirmed checkpoint.Snapshot) error {
	order := t.TxIDSQL() + ", " + t.SeqSQL()
	// The time of the statement comes after the writer has locked its aggregate. That of the transaction may not.
	if created, _ := t.Column(t.outbox.Columns.CreatedAt); strings.HasSuffix(created.Default, "_timestamp()") && !strings.HasPrefix(created.Default, "transaction") {
		order = t.CreatedSQL() + ", " + order
	}
	return t.renumber(ctx, tx, "NOT "+t.SeenSQL(confirmed), order, 0)
}

// MendSequence makes up for a restore that left out the sequence's value. The rows that were written since then
// would pass for sent, or come before older ones, so they get numbers above highSeq and above every restored row.
func (t *Table) MendSequence(ctx context.Context, tx pgx.Tx, highSeq int64) error {
	var current int64
	if err := tx.QueryRow(ctx, "SELECT pg_current_xact_id()::text::bigint").Scan(&current); err != nil {
		return err
	}
	// A row's own transaction began after the table was made here, and wrote the row itself or in a subtransaction.
	// The restore has written rows of many transactions at once, or of ones outside that range.
	native := fmt.Sprintf(`%[1]s IN (SELECT min(%[1]s) FROM %[2]s GROUP BY age(xmin) HAVING min(%[1]s) = max(%[1]s) AND min(%[1]s) BETWEEN
		(SELECT %[3]d - max(age(xmin)) FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = %[4]d) AND %[3]d - age(xmin))`,
		t.TxIDSQL(), t.SQL(), current, t.OID)
	var behind bool
	err := tx.QueryRow(ctx, fmt.Sprintf(`SELECT coalesce(min(seq) FILTER (WHERE native), %s + 1) <= greatest(max(seq) FILTER (WHERE NOT native), %d)
		FROM (SELECT %s AS seq, %s AS native FROM %s) rows`, t.HighSeqSQL(), highSeq, t.SeqSQL(), native, t.SQL())).Scan(&behind)
	if err != nil || !behind {
		return t.explainRewrite(err)
	}
	return t.renumber(ctx, tx, native, t.SeqSQL(), highSeq)
}

// renumber gives the rows that meet the condition numbers above all others and above floor, and has the sequence go on
// from there. Writers wait until the transaction ends.
func (t *Table) renumber(ctx context.Context, tx pgx.Tx, condition, order string, floor int64) error {
	generated := "ALTER TABLE " + t.SQL() + " ALTER " + t.SeqSQL() + " SET GENERATED "
	_, err := tx.Exec(ctx, "SET LOCAL outbox_relay.restoring = on; SET LOCAL lock_timeout = '3s';"+generated+"BY DEFAULT")
	if err == nil {
		err = tx.QueryRow(ctx, fmt.Sprintf("SELECT greatest(max(%s), %s, %d, 1) FROM %s", t.SeqSQL(), t.HighSeqSQL(), floor, t.SQL())).Scan(&floor)
	}
	if err == nil {
		_, err = tx.Exec(ctx, fmt.Sprintf(`WITH numbered AS (
				SELECT tableoid AS part, ctid AS address, %[2]s AS txid, %[3]s AS old, %[4]d + row_number() OVER (ORDER BY %[5]s) AS new FROM %[1]s WHERE %[6]s),
			moved AS (UPDATE %[1]s o SET %[3]s = n.new FROM numbered n WHERE o.tableoid = n.part AND o.ctid = n.address),
			receipts AS (UPDATE outbox_relay.receipt r SET seq = n.new FROM numbered n WHERE %[7]s AND r.txid = n.txid AND r.seq = n.old)
			SELECT setval(%[8]d, %[4]d + count(*)) FROM numbered;`,
			t.SQL(), t.TxIDSQL(), t.SeqSQL(), floor, order, condition, t.ownReceiptsSQL(), t.Sequence)+generated+"ALWAYS")
	}
	return t.explainRewrite(err)
}

// explainRewrite gives the fix for a failure to change the tracking columns.
func (t *Table) explainRewrite(err error) error {
	switch {
	case postgres.HasCode(err, pgerrcode.InsufficientPrivilege):
		return config.Errorf("this recovery rewrites the tracking columns (%s): run recover once as the owner of %s", postgres.Message(err), t.Name)
	case postgres.HasCode(err, pgerrcode.ObjectNotInPrerequisiteState):
		return config.Errorf("rows of %s need new numbers, which the triggers of an earlier release refuse: run `outbox-relay init`, and then recover again", t.Name)
	case postgres.HasCode(err, pgerrcode.LockNotAvailable):
		return fmt.Errorf("long transactions keep %s locked: find them in pg_stat_activity, and run recover again", t.Name)
	default:
		return err
	}
}
