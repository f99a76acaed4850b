package relay

import (
	"context"
	"fmt"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/store"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

// followPlain relays a table whose unsent events only the slot knows. It returns when the attempt stops,
// or once a tracked table no longer needs the slot.
func (a *attempt) followPlain(ctx context.Context) error {
	if err := replication.CheckServer(a.server); err != nil {
		if a.table.Tracked {
			return config.Errorf("slot %s may hold events that the table has lost, so it must be read once before polling can begin, but %w",
				a.cfg.Postgres.Slot, err)
		}
		return err
	}
	var listing *table.Listing
	if a.stored().LSN == 0 {
		var err error
		if listing, err = a.stepIn(ctx); err != nil {
			return err
		}
	}
	if row := a.stored(); row.Backfill != "" {
		if err := a.backfill(ctx, listing, row.Backfill); err != nil {
			return err
		}
		if err := a.save(ctx, func(row *store.Checkpoint) { row.Backfill, row.ScanTo = "", checkpoint.Snapshot{} }); err != nil {
			return err
		}
	}
	if a.catchUpOnly {
		a.stop()
		return nil
	}
	return a.stream(ctx)
}

// stepIn stores the point at which the stream begins. A slot that is there is kept, as rows that were deleted exist
// only in it. With a new slot, it returns the backfill's rows as they were at exactly that point.
func (a *attempt) stepIn(ctx context.Context) (*table.Listing, error) {
	var slot replication.Slot
	err := a.whenSlotIsFree(ctx, func() (err error) {
		if slot, err = a.readSlot(ctx); err == nil {
			err = slot.CheckKind()
		}
		if err == nil && slot.ActivePID != 0 {
			err = fmt.Errorf("%w: process %d", replication.ErrSlotInUse, slot.ActivePID)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if slot.Exists {
		fingerprint, err := a.ensurePublication(ctx)
		if err != nil {
			return nil, err
		}
		return nil, a.save(ctx, func(row *store.Checkpoint) { row.LSN, row.Fingerprint = slot.Confirmed, fingerprint })
	}
	created, err := a.createSlot(ctx)
	if err != nil {
		return nil, err
	}
	defer created.conn.Close()
	inStep := func(row *store.Checkpoint) { row.LSN, row.Fingerprint = created.start, created.fingerprint }
	backfill := a.stored().Backfill
	if backfill == "" {
		return nil, a.save(ctx, inStep)
	}
	reader, err := a.openReader(ctx)
	if err != nil {
		return nil, err
	}
	seen, err := reader.Exported(ctx, created.exported)
	if err == nil {
		err = a.save(ctx, func(row *store.Checkpoint) {
			inStep(row)
			row.ScanTo, row.ScanProgress = seen, store.FromStart
		})
	}
	if err != nil {
		return nil, err
	}
	return reader.List(ctx, backfill, created.exported)
}
