package relay

import (
	"context"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
)

// prepare loads the checkpoint row, or makes it on a first start, and stops at a gap that does not heal.
// It needs no Kafka.
func (a *attempt) prepare(ctx context.Context) error {
	if fault := a.table.TrackingFault(); fault != nil && !a.atGap {
		slog.Warn("the table's tracking needs repair", "error", fault)
	}
	found, err := a.load(ctx)
	if err == nil && !found {
		if found, err = a.inherit(ctx); err == nil && !found {
			return a.firstStart(ctx)
		}
	}
	if err == nil {
		err = a.checkName(ctx, false)
	}
	if err != nil {
		return err
	}
	gap, healable, err := a.findGap(ctx)
	switch {
	case err != nil:
		return err
	case gap != nil && !healable:
		return gap
	case gap != nil && gap.Kind == checkpoint.GapUnlogged:
		// The stream itself would not notice.
		slog.Warn("the table fills the gap", "detail", gap.What)
		err = a.row.save(ctx, func(row *store.Checkpoint) { row.LSN = 0 })
	case gap == nil && a.row.get().LSN != 0:
		err = a.forgetUnprovenSnapshot(ctx)
	}
	if err == nil && !a.row.get().Guarded {
		err = a.trustGuards(ctx)
	}
	if err != nil {
		return err
	}
	return a.row.saveLayout(ctx, a.table.Layout())
}

// forgetUnprovenSnapshot has the slot read up to a new snapshot before it can be let go. The stored one proves nothing
// once rows can be removed, without the triggers or with a partition, or once a column or the sequence has changed.
func (a *attempt) forgetUnprovenSnapshot(ctx context.Context) error {
	row := a.row.get()
	_, barred := a.streamBarred()
	if row.Snapshot.IsZero() || guarded(a.table, row) && (!barred || heals(a.table, row)) {
		return nil
	}
	if err := a.checkSlotReadable(); err != nil {
		return err
	}
	return a.row.save(ctx, func(row *store.Checkpoint) { row.Snapshot = checkpoint.Snapshot{} })
}

// trustGuards relies on the table's triggers from now on, whatever happened to them before.
func (a *attempt) trustGuards(ctx context.Context) error {
	err := a.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return store.TrustGuards(ctx, conn, a.cfg.Name, a.table.OID)
	})
	if err != nil {
		return err
	}
	return a.row.save(ctx, func(row *store.Checkpoint) { row.Guarded = true })
}

// load reads the row, and gives the metrics what is known before any event moves.
func (a *attempt) load(ctx context.Context) (found bool, err error) {
	row, err := ask(ctx, a, func(ctx context.Context, db postgres.Querier) (*store.Checkpoint, error) {
		return store.Load(ctx, db, a.cfg.Name)
	})
	if err != nil || row == nil {
		return false, err
	}
	if err := a.checkFormerSlot(ctx, row); err != nil {
		return false, err
	}
	a.row.set(row)
	a.state.UnsentSince(row.UnsentSince())
	if _, err := a.readSlot(ctx); err != nil {
		return false, err
	}
	if err := a.measureBacklog(ctx); err != nil {
		return false, err
	}
	return true, a.delivery.ShowParked(ctx, a.session)
}

// checkFormerSlot keeps a change of postgres.slot from leaving a slot behind that holds WAL for ever, or from taking another reader's.
func (a *attempt) checkFormerSlot(ctx context.Context, row *store.Checkpoint) error {
	name := row.Slot
	if name == a.cfg.Postgres.Slot || !row.OwnsSlot(name) {
		return nil
	}
	former, err := ask(ctx, a, func(ctx context.Context, db postgres.Querier) (replication.Slot, error) {
		return replication.ReadSlot(ctx, db, name)
	})
	if err == nil && former.Exists && !former.Foreign {
		return event.Mistakef("relay %s has read slot %s so far, which still exists: set postgres.slot back to it, or drop it", a.cfg.Name, name)
	}
	if err != nil || row.LSN == 0 || !heals(a.table, row) {
		return err
	}
	// The relay would drop this one, to fill the gap from the table.
	slot, err := a.readSlot(ctx)
	if err == nil && slot.Exists && !slot.Foreign && slot.Confirmed > row.LSN {
		return slot.NotOwned()
	}
	return err
}
