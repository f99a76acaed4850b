package table

import (
	"fmt"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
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

// TrackedSQL is a condition that holds while the table with the given OID is tracked.
func TrackedSQL(oid string, names route.Columns) string {
	// The partitions' copies of the triggers are found through their function, which takes no lock. A former table of the name shares that.
	return fmt.Sprintf(`((SELECT count(*) FROM pg_trigger WHERE tgrelid = %[1]s AND tgenabled = 'A' AND tgname IN ('%[2]s', '%[3]s')) = 2
		AND NOT EXISTS (SELECT FROM pg_trigger root
			JOIN pg_depend uses ON uses.refclassid = 'pg_proc'::regclass AND uses.refobjid = root.tgfoid AND uses.classid = 'pg_trigger'::regclass
			JOIN pg_trigger part ON part.oid = uses.objid
			WHERE root.tgrelid = %[1]s AND root.tgname = '%[2]s' AND part.tgname IN ('%[2]s', '%[4]s') AND part.tgenabled <> 'A'
			  AND pg_partition_root(part.tgrelid) = root.tgrelid)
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

// SeenSQL is a condition for the rows of a tracked table that the snapshot sees.
func (t *Table) SeenSQL(snapshot checkpoint.Snapshot) string { return seenSQL(t.TxIDSQL(), snapshot) }

func seenSQL(txid string, snapshot checkpoint.Snapshot) string {
	return fmt.Sprintf("(%[1]s < %[2]d AND %[1]s <> ALL ('{%[3]s}'::bigint[]))", txid, snapshot.Xmax, checkpoint.JoinIDs(snapshot.Running))
}

// SentSQL is a condition for the rows that a stored snapshot vouches for. The bound on seq keeps out
// the rows of a later cluster, whose transaction ids start over.
func (t *Table) SentSQL(snapshot checkpoint.Snapshot, highSeq int64) string {
	return fmt.Sprintf("(%s AND %s <= %d)", t.SeenSQL(snapshot), t.SeqSQL(), highSeq)
}
