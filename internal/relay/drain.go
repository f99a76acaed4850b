package relay

import (
	"context"
	"errors"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/decode"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

// afterFormerTable is the stored condition of a backfill of every row that must wait for drainFormerTable.
const afterFormerTable = table.Everything + " -- after the former table's events"

// drainFormerTable relays the events that a kept slot holds of a table which this one has replaced. They come before
// this table's rows, and the slot's events of this table may not, so it ends at the first of those.
func (a *attempt) drainFormerTable(ctx context.Context) error {
	end, err := ask(ctx, a, func(ctx context.Context, db postgres.Querier) (end event.LSN, err error) {
		err = db.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn() - '0/0'").Scan(&end)
		return end, err
	})
	if err == nil {
		err = a.streamUntil(ctx, end)
	}
	// No config gets past such a place. The stream stops there again, after the backfill.
	if gap, ok := errors.AsType[*Gap](err); ok && gap.Kind == checkpoint.GapSlotUnreadable {
		return nil
	}
	return err
}

func (s *streamer) draining() bool { return s.drainTo != 0 }

// checkDrained returns replication.ErrFinished at the message that ends a drain.
func (s *streamer) checkDrained(ctx context.Context, message *decode.Message) (err error) {
	var drained bool
	switch {
	case message.Kind == decode.Commit, message.Kind == decode.Keepalive:
		drained = message.LSN >= s.drainTo
	case message.Kind != decode.Relation:
	case message.RelationID == s.table.OID:
		drained = true
	default:
		drained, err = ask(ctx, s.attempt, func(ctx context.Context, db postgres.Querier) (bool, error) {
			return s.table.HasPartition(ctx, db, message.RelationID)
		})
	}
	if drained {
		return replication.ErrFinished
	}
	return err
}
