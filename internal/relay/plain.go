package relay

import (
	"cmp"
	"context"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
)

// followPlain relays a table whose unsent events only the slot knows. It returns when the attempt stops,
// or once a tracked table no longer needs the slot.
func (a *attempt) followPlain(ctx context.Context) error {
	if row := a.row.get(); row.Backfill != "" {
		if err := a.backfillPlain(ctx, row); err != nil {
			return err
		}
		if err := a.row.save(ctx, func(row *store.Checkpoint) { row.Backfill, row.ScanTo = "", checkpoint.Snapshot{} }); err != nil {
			return err
		}
	}
	if a.catchUpOnly {
		a.stop()
		return nil
	}
	return a.stream(ctx)
}

// backfillPlain publishes the backfill at its place among the slot's events.
func (a *attempt) backfillPlain(ctx context.Context, row *store.Checkpoint) error {
	condition := row.Backfill
	switch {
	case a.listing != nil:
	case condition == afterFormerTable:
		if err := a.drainFormerTable(ctx); err != nil {
			return err
		}
	case !row.ScanTo.IsZero() && row.ScanProgress != store.FromStart:
		condition = a.table.AsListedSQL(condition, row.ScanTo, row.ScanProgress)
	}
	return a.backfill(ctx, a.listing, condition)
}

func (a *attempt) checkSlotReadable() error {
	err := replication.CheckServer(a.server)
	if err != nil && a.table.Tracked {
		return event.Mistakef("slot %s may hold events that the table has lost, so it must be read once before polling can begin, but %w",
			a.cfg.Postgres.Slot, err)
	}
	return err
}

// stepIn stores the point at which the stream begins. A slot that is there is kept, as rows that were deleted exist
// only in it. With a new slot, it lists the backfill's rows as they were at exactly that point.
func (a *attempt) stepIn(ctx context.Context) error {
	if err := a.checkSlotReadable(); err != nil || a.row.get().LSN != 0 {
		return err
	}
	var slot replication.Slot
	err := a.whenSlotIsFree(ctx, func() (err error) {
		slot, err = a.readSlot(ctx)
		return cmp.Or(err, slot.CheckKind(), slot.CheckFree())
	})
	if err != nil {
		return err
	}
	if slot.Exists {
		fingerprint, err := a.ensurePublication(ctx)
		if err != nil {
			return err
		}
		return a.row.save(ctx, func(row *store.Checkpoint) { row.LSN, row.Fingerprint = slot.Confirmed, fingerprint })
	}
	created, err := a.createSlot(ctx)
	if err != nil {
		return err
	}
	defer created.conn.Close()
	inStep := func(row *store.Checkpoint) { row.LSN, row.Fingerprint = created.start, created.fingerprint }
	backfill := a.row.get().Backfill
	if backfill == "" {
		return a.row.save(ctx, inStep)
	}
	reader, err := a.openReader(ctx)
	if err != nil {
		return err
	}
	seen, err := reader.Exported(ctx, created.exported)
	if err == nil {
		err = a.row.save(ctx, func(row *store.Checkpoint) {
			inStep(row)
			row.ScanTo, row.ScanProgress = seen, store.FromStart
		})
	}
	if err != nil {
		return err
	}
	if a.listing, err = reader.List(ctx, backfill, created.exported); err != nil {
		return err
	}
	// A backfill keeps no progress, so that field holds its number of rows, by which a later attempt finds the same ones.
	return a.row.save(ctx, func(row *store.Checkpoint) { row.ScanProgress = a.listing.Total })
}
