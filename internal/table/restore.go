package table

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

// Relabel gives the rows that meet the condition txid 0, which checkpoint.Origin sees, and all others txid 1,
// which every later snapshot sees. A scan from Origin then publishes just those others.
// Rows that predate the tracking keep txid 0: they all have seq 0, so only a backfill can read them.
func (t *Table) Relabel(ctx context.Context, tx pgx.Tx, sent string) error {
	label := "CASE WHEN " + t.SeqSQL() + " = 0 OR " + sent + " THEN 0 ELSE 1 END"
	_, err := tx.Exec(ctx, fmt.Sprintf("SET LOCAL outbox_relay.restoring = on; UPDATE %s SET %[2]s = %[3]s WHERE %[2]s <> %[3]s",
		t.SQL(), t.TxIDSQL(), label))
	if err == nil && t.HasReceipts() {
		_, err = tx.Exec(ctx, t.reissueReceiptsSQL())
	}
	return t.explainRewrite(err)
}

// CheckLabels fails if rows carry transaction ids that this cluster has not reached, as after a restore:
// no snapshot would see them. It also reports whether any row has txid 0, which no scan yields.
func (r *Reader) CheckLabels(ctx context.Context) (inherited bool, err error) {
	t := r.table
	ahead := t.TxIDSQL() + " >= (SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint)"
	var foreign bool
	err = r.conn.QueryRow(ctx, "SELECT EXISTS (SELECT"+r.from(t.TxIDSQL()+" = 0")+"), EXISTS (SELECT"+r.from(ahead)+")").Scan(&inherited, &foreign)
	if err != nil {
		return false, r.explain(err)
	}
	if foreign {
		return false, config.Errorf("rows of %s carry the transaction ids of another cluster: run `outbox-relay recover` for a relay that was "+
			"restored with them or, with none, have the table's owner run: BEGIN; SET LOCAL outbox_relay.restoring = on; UPDATE %s SET %s = 0 WHERE %s; COMMIT;",
			t.Name, t.SQL(), t.TxIDSQL(), ahead)
	}
	return inherited, nil
}
