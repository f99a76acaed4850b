package relay

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/table"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// firstStart adopts a slot that is there, where it stands. With none, the rows already in the table call for a choice.
func (a *attempt) firstStart(ctx context.Context) error {
	slot, err := a.readSlot(ctx)
	if err == nil && (slot.Exists && !slot.Foreign || a.cfg.Source.Mode != config.ModePoll) {
		err = slot.CheckKind()
	}
	if err != nil {
		return err
	}
	if slot.Exists && !slot.Foreign {
		return a.adopt(ctx, slot, "")
	}
	backfill, err := a.chooseBackfill(ctx)
	if err != nil {
		return err
	}
	return a.begin(ctx, backfill, nil)
}

func (a *attempt) adopt(ctx context.Context, slot replication.Slot, backfill string) error {
	if err := a.checkAdoptable(ctx, slot); err != nil {
		return err
	}
	slog.Info("taking over an existing slot where it stands", "slot", slot.Name, "lsn", slot.Confirmed.String())
	return a.begin(ctx, backfill, &slot)
}

func (a *attempt) checkAdoptable(ctx context.Context, slot replication.Slot) error {
	publication, err := ask(ctx, a, a.publication.Inspect)
	switch {
	case err != nil:
		return err
	case slot.Invalid:
		return event.Mistakef("slot %s exists but was invalidated, so it cannot be taken over: drop it, and set source.backfill", slot.Name)
	case publication.Fault != "":
		return event.Mistakef("slot %s exists, but cannot be taken over as %s: set postgres.publication to the one that it is read with, "+
			"or name a new slot in postgres.slot", slot.Name, publication.Fault)
	case slot.ActivePID != 0:
		return fmt.Errorf("%w: stop process %d's client, and the relay takes over slot %s", replication.ErrSlotInUse, slot.ActivePID, slot.Name)
	default:
		return nil
	}
}

// chooseBackfill returns the condition on the rows that are owed, or "" if none is.
func (a *attempt) chooseBackfill(ctx context.Context) (string, error) {
	source := a.cfg.Source
	if source.Backfill == config.BackfillNone {
		return "", nil
	}
	reader, err := a.openReader(ctx)
	if err != nil {
		return "", err
	}
	if source.BackfillWhere != "" {
		return source.BackfillWhere, reader.CheckCondition(ctx, source.BackfillWhere)
	}
	// A row that comes to an empty table before the slot exists is owed too.
	empty, err := reader.IsEmpty(ctx)
	if err != nil || empty || source.Backfill == config.BackfillAll || a.table.MadeByInit {
		return table.Everything, err
	}
	caveat := ""
	if !a.table.HoldsOrder() {
		caveat = "; they have no seq, integer id or created_at of their own, so they may not be in order"
	}
	return "", event.Mistakef("table %s already has rows, which may have been sent long ago: set source.backfill to all to publish them, "+
		"or to none, or pick some with source.backfill_where%s", a.table.Name, caveat)
}

// begin stores a row that owes the backfill and all that comes later: from the slot, if there is one to go on from.
func (a *attempt) begin(ctx context.Context, backfill string, from *replication.Slot) error {
	return a.beginWith(ctx, store.Checkpoint{Backfill: backfill}, from)
}

// beginWith is begin for a row that has its backfill filled in.
func (a *attempt) beginWith(ctx context.Context, fresh store.Checkpoint, from *replication.Slot) (err error) {
	fresh.Name, fresh.Table, fresh.SystemID, fresh.Guarded = a.cfg.Name, a.table.OID, a.server.SystemID, true
	fresh.NewGeneration()
	if err := a.waiveRemoved(ctx); err != nil {
		return err
	}
	switch {
	case from != nil:
		fresh.LSN = from.Confirmed
		fresh.Fingerprint, err = a.ensurePublication(ctx)
	case a.table.Tracked:
		err = a.beginAtSnapshot(ctx, &fresh)
	case fresh.Backfill != table.Everything:
		err = a.beginBeforeSlot(ctx, &fresh)
	}
	if err == nil {
		err = a.row.save(ctx, func(row *store.Checkpoint) {
			fresh.Mode = telemetry.ModeConnecting
			fresh.Slot, fresh.SlotOwned, fresh.Layout = row.Slot, row.SlotOwned, row.Layout
			if row.Table == fresh.Table && row.SystemID == fresh.SystemID {
				fresh.HighSeq = max(fresh.HighSeq, row.HighSeq)
			}
			*row = fresh
		})
	}
	if err != nil {
		return err
	}
	return a.row.saveLayout(ctx, a.table.Layout())
}

// beginBeforeSlot also owes the rows that are committed from now until a plain table's slot begins,
// as making that waits for open transactions.
func (a *attempt) beginBeforeSlot(ctx context.Context, fresh *store.Checkpoint) error {
	reader, err := a.openReader(ctx)
	if err != nil {
		return err
	}
	later, err := reader.FromNow(ctx)
	fresh.Backfill = either(fresh.Backfill, later)
	a.leftOut = "(" + fresh.Backfill + ") IS NOT TRUE"
	return err
}

// either joins a user's condition, which may be empty or end with a comment, to another.
func either(chosen, other string) string {
	if chosen == "" {
		return other
	}
	return "(" + chosen + "\n) OR " + other
}

// countLeftOut logs how many rows a start has left out. That reads the whole table, so delivery does not wait for it.
func (a *attempt) countLeftOut(ctx context.Context) error {
	if a.leftOut == "" || a.catchUpOnly {
		return nil
	}
	var count int64
	reader, err := table.OpenReader(ctx, a.cfg, a.table)
	if err == nil {
		defer reader.Close()
		count, err = reader.Count(ctx, a.leftOut)
	}
	if err == nil {
		slog.Info("left out rows from before the first start, as the config asks", "rows", count)
	} else if ctx.Err() == nil {
		slog.Warn("could not count the rows from before the first start that are left out", "error", err)
	}
	return nil
}

// waiveRemoved keeps the rows that have already left a partitioned table from counting as a gap.
func (a *attempt) waiveRemoved(ctx context.Context) error {
	if !a.table.HasReceipts() {
		return nil
	}
	reader, err := a.openReader(ctx)
	if err != nil {
		return err
	}
	return reader.WaiveRemoved(ctx)
}

func (a *attempt) beginAtSnapshot(ctx context.Context, fresh *store.Checkpoint) error {
	reader, err := a.openReader(ctx)
	if err != nil {
		return err
	}
	inherited, err := reader.CheckLabels(ctx)
	if err != nil {
		return err
	}
	now, highSeq, err := reader.Snapshot(ctx)
	if fresh.Backfill != table.Everything {
		a.leftOut = "(" + either(fresh.Backfill, "NOT "+a.table.SeenSQL(now)) + ") IS NOT TRUE"
	}
	switch {
	case fresh.Backfill == "":
		fresh.Snapshot, fresh.HighSeq = now, highSeq
	case fresh.Backfill == table.Everything && !inherited:
		fresh.Snapshot, fresh.Backfill = checkpoint.Origin(), ""
	default:
		fresh.ScanTo, fresh.ScanHighSeq, fresh.ScanProgress = now, highSeq, store.FromStart
	}
	return err
}
