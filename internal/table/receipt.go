package table

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// HasReceipts reports whether each row leaves a receipt in outbox_relay.receipt. No trigger can keep a partition
// from being dropped or detached, so a partitioned table needs them to show that an unsent row has gone.
func (t *Table) HasReceipts() bool { return t.Tracked && t.receiptTrigger }

func (t *Table) ownReceiptsSQL() string { return fmt.Sprintf("outbox_table = %d::regclass", t.OID) }

// removedSQL counts the rows between two snapshots that have a receipt which the relay has not waived, and are gone.
// It gives no row if there is none.
func (t *Table) removedSQL(relay string, from, to checkpoint.Snapshot) string {
	owed := fmt.Sprintf("SELECT txid, seq FROM outbox_relay.receipt WHERE %s AND array_position(waived_by, %s) IS NULL",
		t.ownReceiptsSQL(), postgres.Literal(relay))
	return fmt.Sprintf("SELECT count(*) FROM ((%s) EXCEPT (%s)) removed HAVING count(*) > 0",
		betweenSQL(owed, from, to), betweenSQL(t.keysSQL(), from, to))
}

func (t *Table) removedError(count []byte) error {
	return checkpoint.Gapf(checkpoint.GapRowsRemoved, "unsent rows have left the table (%s from %s), as when a partition is dropped, detached or truncated", count, t.Name)
}

// CheckRemoved fails with a gap if receipts show that a row which the relay's snapshot does not see has gone.
func (t *Table) CheckRemoved(ctx context.Context, db postgres.Querier, relay string, confirmed checkpoint.Snapshot) error {
	if !t.HasReceipts() {
		return nil
	}
	var count []byte
	err := db.QueryRow(ctx, "SELECT ("+t.removedSQL(relay, confirmed, checkpoint.Snapshot{Xmax: math.MaxInt64})+")::text").Scan(&count)
	if err != nil || count == nil {
		return err
	}
	return t.removedError(count)
}

// WaiveRemoved lets the relay go on without the rows that have left the table so far. Other relays still miss them.
func (r *Reader) WaiveRemoved(ctx context.Context) error {
	t := r.table
	_, err := r.conn.Exec(ctx, fmt.Sprintf(`UPDATE outbox_relay.receipt r SET waived_by = array_remove(waived_by, $1) || $1::text
		WHERE %s AND NOT EXISTS (SELECT FROM (%s) keys WHERE keys.txid = r.txid AND keys.seq = r.seq)`, t.ownReceiptsSQL(), t.keysSQL()), r.relay)
	if err != nil {
		return r.explain(err)
	}
	return nil
}

// Receipt names a row. The zero Receipt comes before all.
type Receipt struct{ TxID, Seq int64 }

// DropReceipts deletes the first receipts after one, of transactions below a txid. It returns how many, and where to go on.
func (t *Table) DropReceipts(ctx context.Context, db postgres.Querier, after Receipt, below int64, limit int) (count int, last Receipt, err error) {
	err = db.QueryRow(ctx, `WITH dropped AS (DELETE FROM outbox_relay.receipt WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM outbox_relay.receipt WHERE `+t.ownReceiptsSQL()+` AND (txid, seq) > ($1, $2) AND txid < $3
			ORDER BY txid, seq LIMIT $4)) RETURNING txid, seq)
		SELECT count(*) OVER (), txid, seq FROM dropped ORDER BY txid DESC, seq DESC LIMIT 1`,
		after.TxID, after.Seq, below, limit).Scan(&count, &last.TxID, &last.Seq)
	if errors.Is(err, pgx.ErrNoRows) {
		return 0, after, nil
	}
	return count, last, err
}

// DropStrayReceipts deletes the receipts of tables that have neither the trigger nor a relay.
func DropStrayReceipts(ctx context.Context, db postgres.Querier) error {
	_, err := db.Exec(ctx, `DELETE FROM outbox_relay.receipt WHERE outbox_table::oid NOT IN (
		SELECT tgrelid FROM pg_trigger WHERE tgname = $1 UNION ALL SELECT outbox_table::oid FROM outbox_relay.checkpoint)`, ReceiptTrigger)
	return err
}

// reissueReceiptsSQL replaces all receipts with those of the rows that Relabel has marked as unsent.
func (t *Table) reissueReceiptsSQL() string {
	return fmt.Sprintf("DELETE FROM outbox_relay.receipt WHERE %s; INSERT INTO outbox_relay.receipt SELECT %d, txid, seq FROM (%s) keys WHERE txid = 1",
		t.ownReceiptsSQL(), t.OID, t.keysSQL())
}
