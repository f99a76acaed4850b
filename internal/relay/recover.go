package relay

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/table"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

var errNoGap = errors.New("the relay is not at a gap, so there is nothing to recover from")

// Recovery says what Recover did.
type Recovery struct {
	Gap string `json:"gap"`
	// Events counts those that it published or parked.
	Events uint64 `json:"events"`
	// MayStopAgain is set if a slot was kept for the events that come before a place where it cannot be read.
	MayStopAgain bool `json:"may_stop_again,omitempty"`
	// OrderGuessed is set if the table does not prove the order in which its rows were published.
	OrderGuessed bool `json:"order_guessed,omitempty"`
}

// Recover takes a relay past a gap: by publishing what the table holds, or without it. The decision is stored first,
// so if Recover is interrupted, the next leader carries on with it.
func Recover(ctx context.Context, cfg *config.Config, backfill bool) (recovery Recovery, err error) {
	r := newRelay(cfg, telemetry.NewState())
	defer r.delivery.Close()
	var ended *attempt
	err = r.attempt(ctx, func(a *attempt, ctx context.Context) error {
		gap, err := a.gapToRecover(ctx)
		if err != nil {
			return err
		}
		ended, recovery.Gap = a, gap.What
		return a.decide(ctx, gap, backfill, &recovery)
	}, true)
	if ended != nil && ended.out != nil {
		recovery.Events = ended.out.Taken()
	}
	return recovery, err
}

func (a *attempt) gapToRecover(ctx context.Context) (*Gap, error) {
	found, err := a.load(ctx)
	if err != nil || !found {
		return nil, cmp.Or(err, errNoGap)
	}
	gap, _, err := a.findGap(ctx)
	if err == nil && gap == nil {
		gap = StoredGap(a.row.get())
	}
	switch {
	case err != nil || gap == nil:
		return nil, cmp.Or(err, errNoGap)
	case gap.Kind == checkpoint.GapOlderShape:
		return nil, event.Mistakef("nothing is lost, so there is nothing to recover, but %s", gap.What)
	default:
		return gap, nil
	}
}

// decide stores what the relay owes from now on. It notes in recovery what the operator should know of that.
func (a *attempt) decide(ctx context.Context, gap *Gap, backfill bool, recovery *Recovery) error {
	row := a.row.get()
	sameTable := a.proven() && row.Table == a.table.OID
	if sameTable && gap.Kind == checkpoint.GapRestored {
		return a.decideRestored(ctx, backfill, recovery)
	}
	reordered := sameTable && backfill && a.orderInDoubt(gap)
	if reordered {
		unsound := gap.Kind == checkpoint.GapSequenceRewound || sawUnfitSequence(row)
		recovery.OrderGuessed = !a.table.TimesStatements()
		if err := a.rewrite(ctx, func(ctx context.Context, tx pgx.Tx) error { return a.reorder(ctx, tx, unsound) }); err != nil {
			return err
		}
	}
	kept, err := a.salvageSlot(ctx, gap)
	if err == nil {
		err = a.waiveLosses(ctx)
	}
	if err == nil && gap.Kind == checkpoint.GapRestored {
		err = a.row.saveLayout(ctx, checkpoint.Layout{})
	}
	if err != nil {
		return err
	}
	switch {
	case !backfill && kept != nil && row.Table == a.table.OID:
		err = a.beginWith(ctx, backfillUnderWay(row, gap), kept)
	case !backfill:
		// With no slot, going on from now skips rows of a tracked table that are there to be had, but so the operator has chosen.
		err = a.begin(ctx, "", kept)
	case !sameTable:
		recovery.OrderGuessed = !a.table.HoldsOrder()
		owed := table.Everything
		if kept != nil && (row.Table != a.table.OID || row.Backfill == afterFormerTable) {
			owed = afterFormerTable
		}
		err = a.begin(ctx, owed, kept)
	case kept != nil:
		err = a.begin(ctx, "NOT "+a.table.SeenSQL(row.Snapshot), kept)
	default:
		err = a.leaveSlot(ctx, reordered || gap.Kind == checkpoint.GapCopied)
	}
	recovery.MayStopAgain = kept != nil && !replication.SamePublication(row.Fingerprint, a.row.get().Fingerprint)
	return err
}

// backfillUnderWay is what a row still owes of a backfill, which is no part of the loss that the operator accepts.
func backfillUnderWay(row *store.Checkpoint, gap *Gap) store.Checkpoint {
	owed := store.Checkpoint{Backfill: row.Backfill}
	if row.Backfill != "" && gap.Kind != checkpoint.GapRestored {
		owed.ScanTo, owed.ScanProgress = row.ScanTo, row.ScanProgress
	}
	return owed
}

// waiveLosses accepts what has happened to the triggers and the partitions. The row keeps its word of the gap.
func (a *attempt) waiveLosses(ctx context.Context) error {
	if err := a.trustGuards(ctx); err != nil {
		return err
	}
	return a.waiveRemoved(ctx)
}

// leaveSlot owes the rows that the stored snapshot does not see. With afresh, a scan that is under way starts again.
func (a *attempt) leaveSlot(ctx context.Context, afresh bool) error {
	err := a.row.save(ctx, func(row *store.Checkpoint) {
		row.LSN, row.Report = 0, store.Report{Mode: telemetry.ModeConnecting}
		if afresh && row.Backfill == "" {
			row.ScanTo = checkpoint.Snapshot{}
		}
	})
	if err != nil {
		return err
	}
	return a.row.saveLayout(ctx, a.table.Layout())
}

// salvageSlot keeps a slot that can still be read, so that no more is lost than the hole. It drops any other of the relay's.
func (a *attempt) salvageSlot(ctx context.Context, gap *Gap) (*replication.Slot, error) {
	slot, err := a.readSlot(ctx)
	if err != nil || !slot.Exists || slot.Foreign || !a.ownsSlot() {
		return nil, err
	}
	if err := slot.CheckKind(); err != nil {
		return nil, err
	}
	var keep bool
	err = a.whenSlotIsFree(ctx, func() (err error) {
		if keep, err = a.worthKeeping(ctx, slot, gap); err != nil || keep {
			return err
		}
		return a.dropSlot(ctx)
	})
	if !keep {
		return nil, err
	}
	return &slot, err
}

func (a *attempt) worthKeeping(ctx context.Context, slot replication.Slot, gap *Gap) (bool, error) {
	row := a.row.get()
	if slot.Invalid || row.LSN == 0 || row.GapKind == checkpoint.GapSlotUnreadable {
		return false, nil
	}
	fingerprint, err := a.ensurePublication(ctx)
	if err != nil || gap.Kind == checkpoint.GapRestored || replication.SamePublication(row.Fingerprint, fingerprint) {
		return true, err
	}
	return a.publication.WorthReading(ctx, a.cfg.Postgres)
}
