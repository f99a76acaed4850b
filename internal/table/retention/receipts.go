package retention

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
)

// dropReceipts deletes the receipts of sent rows. It goes on from where it was, past what vacuum has yet to clear.
func (t *trimmer) dropReceipts(ctx context.Context, conn *pgx.Conn, confirmed checkpoint.Snapshot) error {
	for t.table.HasReceipts() {
		count, last, err := t.table.DropReceipts(ctx, conn, t.lastDropped, confirmed.Xmin(), batchRows)
		if err != nil {
			return err
		}
		if t.lastDropped = last; count < batchRows {
			break
		}
	}
	return nil
}
