package core

import (
	"errors"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/test/simulation/core/pg"
)

const walBudget = 1 << 20

// These are the mistakes at which the relay exits, each with advice for the operator.
var (
	errMayNotReplicate = event.Mistakef("the role may not replicate")
	errNotTracked      = event.Mistakef("source.mode poll needs a tracked table")
	errNoRegion        = event.Mistakef("the table lacks a mapped column")
	errSlotNotOwned    = event.Mistakef("the relay neither made nor adopted the slot")
	errNotAdoptable    = event.Mistakef("the slot cannot be taken over")
	errForeignLabels   = event.Mistakef("rows carry the transaction ids of another cluster")
)

// inspect makes the Setup, and checks the config against it.
func (t *term) inspect() error {
	config, stored := t.world.config, t.db.Stored()
	t.table = t.db.Table
	t.setup = checkpoint.Setup{
		Relay: "relay", Slot: pg.SlotName, Mode: config.mode, WALBudget: walBudget, CatchUp: t.recovery != nil, Seed: t.world.unique(),
		SystemID: t.db.SystemID, Table: t.db.Describe(config.mapsRegion),
	}
	if !t.db.MayReplicate {
		t.setup.CannotStream = errMayNotReplicate
	}
	switch tracked := t.setup.Table.Tracked; {
	case config.mapsRegion && t.table.Region == 0:
		return errNoRegion
	case !tracked && t.recovery == nil && stored.Phase.UsesSnapshot() && !stored.Phase.UsesSlot():
		// That is a gap to record.
		return nil
	case !tracked && config.mode == checkpoint.ModePoll:
		return errNotTracked
	case !tracked || config.mode == checkpoint.ModeWAL:
		return t.setup.CannotStream
	default:
		return nil
	}
}

func (t *term) load() error {
	t.state = t.db.Load()
	return nil
}

func (t *term) start() error {
	if t.world.config.renamed && t.recovery == nil && t.state.Phase != checkpoint.New {
		t.world.config.renamed = false
		t.work.next(t.start)
		return t.observe(&t.work, checkpoint.Inherited{Slot: t.db.ReadSlot()})
	}
	survey := t.db.Survey(t.setup.Table, &t.state)
	t.work.next(func() error {
		if t.recovery == nil {
			return t.observe(&t.work, checkpoint.Elected{Survey: survey})
		}
		if gap, err := t.state.GapToRecover(t.setup, survey); err == nil {
			t.world.judge.reported(gap, &t.state)
		}
		return t.observe(&t.work, checkpoint.Recovered{Survey: survey, Backfill: t.recovery.backfill})
	})
	return nil
}

func (t *term) probe(recovered checkpoint.Recovered) {
	var readable bool
	recovered.SlotReadable = &readable
	t.work.next(func() error {
		if readable = replication.SamePublication(t.state.Fingerprint, t.db.EnsurePublication()); readable {
			return nil
		}
		rows, toItsEnd := t.db.InSlot(0)
		readable = rows != 0 || toItsEnd
		return t.checkSlotFree()
	}, func() error { return t.observe(&t.work, recovered) })
}

func (t *term) renumber() {
	confirmed := t.state.Snapshot
	if t.state.Phase == checkpoint.BackfillBeforeScan {
		confirmed = t.state.ScanTo.Snapshot
	}
	t.world.deciding(t)
	t.db.Renumber(confirmed)
	t.work.next(t.inspect, t.load)
}

func (t *term) relabel() error {
	t.world.deciding(t)
	t.state = t.db.Load()
	t.db.Relabel(t.state.Frontier)
	t.work.next(t.inspect, t.load)
	return t.note(checkpoint.Relabelled{})
}

func (t *term) begin(begin checkpoint.Begin) {
	began := checkpoint.Began{Begin: begin, Backfill: t.owed(begin.Owes), Now: checkpoint.Frontier{Snapshot: t.db.Snapshot()}}
	var before pg.Events
	t.work.next(func() error {
		before = t.db.Committed()
		return t.locate(&began)
	}, func() error {
		t.world.beginning(t, began, before)
		return t.note(began)
	})
}

func (t *term) owed(debt checkpoint.Debt) string {
	switch debt {
	case checkpoint.OwesAsConfigured:
		return t.world.config.backfill
	case checkpoint.OwesEverything:
		return checkpoint.Everything
	case checkpoint.OwesUnseen:
		seen := t.state.Snapshot
		return t.world.conditions.name(func(r *pg.Row) bool { return !seen.Sees(r.TxID) })
	case checkpoint.OwesUnfinished:
		return t.state.Backfill
	default:
		return ""
	}
}

func (t *term) locate(began *checkpoint.Began) error {
	switch {
	case began.From == checkpoint.FromSlot:
		return t.locateSlot(began)
	case began.From == checkpoint.FromNow && began.Backfill != checkpoint.Everything:
		chosen, now := t.world.conditions[began.Backfill], t.db.Snapshot()
		began.Backfill = t.world.conditions.name(func(r *pg.Row) bool { return chosen(r) || !now.Sees(r.Xmin) })
	case began.From == checkpoint.FromSnapshot:
		if t.db.ForeignLabels() != 0 {
			return errForeignLabels
		}
		began.Now, began.HasOlderRows = t.db.Now(), t.db.Select(func(r *pg.Row) bool { return r.TxID == 0 }) != 0
	}
	return nil
}

func (t *term) locateSlot(began *checkpoint.Began) error {
	if !t.table.Same(t.db.Table) {
		return checkpoint.ErrTableChanged
	}
	slot := t.db.ReadSlot()
	switch {
	case !slot.Exists:
		return errors.New("the slot has just been dropped")
	case began.Adopt && (slot.Invalid || !t.db.Published()):
		return errNotAdoptable
	case began.Adopt && slot.ActivePID != 0:
		return pg.ErrSlotInUse
	}
	began.LSN, began.Fingerprint = slot.Confirmed, t.db.EnsurePublication()
	return nil
}
