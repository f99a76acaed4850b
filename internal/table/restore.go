package table

import (
	"context"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// SentSQL is a condition for the rows that a stored snapshot vouches for. The bound on seq keeps out
// the rows of a later cluster, whose transaction ids start over.
func (t *Table) SentSQL(snapshot checkpoint.Snapshot, highSeq int64) string {
	return fmt.Sprintf("(%s AND %s <= %d)", t.SeenSQL(snapshot), t.SeqSQL(), highSeq)
}

// Relabel gives the rows that meet the condition txid 0, which checkpoint.Origin sees, and all others txid 1,
// which every later snapshot sees. A scan from Origin then publishes just those others.
// Rows that predate the tracking keep txid 0: they all have seq 0, so only a backfill can read them.
func (t *Table) Relabel(ctx context.Context, tx pgx.Tx, sent string) error {
	label := "CASE WHEN " + t.SeqSQL() + " = 0 OR " + sent + " THEN 0 ELSE 1 END"
	_, err := tx.Exec(ctx, fmt.Sprintf("SET LOCAL outbox_relay.restoring = on; UPDATE %s SET %[2]s = %[3]s WHERE %[2]s <> %[3]s",
		t.SQL(), t.TxIDSQL(), label))
	if postgres.HasCode(err, pgerrcode.InsufficientPrivilege) {
		return config.Errorf("recovering a restored table rewrites its txid column (%s): run recover once as the owner of %s",
			postgres.Message(err), t.Name)
	}
	return err
}
