package relay

import (
	"cmp"
	"context"
	"errors"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/monitor"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/store"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

var errNoGap = errors.New("the relay is not at a gap, so there is nothing to recover from")

// Recovery says what Recover did.
type Recovery struct {
	Gap string `json:"gap"`
	// Events counts those that it published or parked.
	Events uint64 `json:"events"`
	// MayStopAgain is set if a slot was kept for the events that come before a place where it cannot be read.
	MayStopAgain bool `json:"may_stop_again,omitempty"`
}

// Recover takes a relay past a gap: by publishing what the table holds, or without it. The decision is stored first,
// so if Recover is interrupted, the next leader carries on with it.
func Recover(ctx context.Context, cfg *config.Config, backfill bool) (recovery Recovery, err error) {
	r := newRelay(cfg, monitor.NewState())
	defer r.kafka.Close()
	var ended *attempt
	err = r.attempt(ctx, func(a *attempt, ctx context.Context) error {
		gap, err := a.gapToRecover(ctx)
		if err != nil {
			return err
		}
		ended, recovery.Gap = a, gap.What
		recovery.MayStopAgain, err = a.decide(ctx, gap, backfill)
		return err
	}, true)
	if ended != nil {
		recovery.Events = ended.out.events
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
		return nil, config.Errorf("nothing is lost, so there is nothing to recover, but %s", gap.What)
	default:
		return gap, nil
	}
}

// decide stores what the relay owes from now on. It reports whether the slot that it keeps was made for another publication.
func (a *attempt) decide(ctx context.Context, gap *Gap, backfill bool) (mayStopAgain bool, err error) {
	row := a.row.get()
	sameTable := a.proven() && row.Table == a.table.OID
	if sameTable && gap.Kind == checkpoint.GapRestored {
		return false, a.decideRestored(ctx, backfill)
	}
	reordered := sameTable && backfill && a.orderInDoubt(gap)
	if reordered {
		if err := a.rewrite(ctx, a.reorder); err != nil {
			return false, err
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
		return false, err
	}
	switch {
	case !backfill:
		// With no slot, going on from now skips rows of a tracked table that are there to be had, but so the operator has chosen.
		err = a.begin(ctx, "", kept)
	case !sameTable:
		err = a.begin(ctx, table.Everything, kept)
	case kept != nil:
		err = a.begin(ctx, "NOT "+a.table.SeenSQL(row.Snapshot), kept)
	default:
		err = a.leaveSlot(ctx, reordered || gap.Kind == checkpoint.GapCopied)
	}
	return kept != nil && !replication.SamePublication(row.Fingerprint, a.row.get().Fingerprint), err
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
		row.LSN, row.Report = 0, store.Report{Mode: monitor.ModeConnecting}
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
