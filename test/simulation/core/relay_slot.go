package core

import (
	"cmp"
	"errors"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/test/simulation/core/pg"
)

var errRevoked = errors.New("the slot holds more WAL than its budget")

// checkSlotFree fails where the relay would first wait a while. The history can do that waiting by other steps.
func (t *term) checkSlotFree() error {
	if t.db.Slot.Holder != 0 {
		return pg.ErrSlotInUse
	}
	return nil
}

// dropSlot leaves a slot alone that the State does not own.
func (t *term) dropSlot(on *task, required bool) {
	on.next(func() error {
		if slot := t.db.ReadSlot(); slot.Exists && slot.CheckKind() == nil && t.state.OwnsSlot(slot.Name) {
			switch held := slot.ActivePID != 0; {
			case !t.db.MayReplicate:
				return errMayNotReplicate
			case held && required:
				return pg.ErrSlotInUse
			case held:
				return nil
			}
			t.world.judge.dropping(t, on == &t.watch)
			t.db.Slot = pg.Slot{}
		}
		on.next(func() error { return t.note(checkpoint.SlotReleased{}) })
		return nil
	})
}

// attach takes the slot that is there, or makes one and lists the backfill's rows as its snapshot sees them.
func (t *term) attach() error {
	slot := t.db.ReadSlot()
	if err := cmp.Or(slot.CheckKind(), t.checkSlotFree()); err != nil {
		return err
	}
	if slot.Exists {
		ready := checkpoint.SlotReady{LSN: slot.Confirmed, Fingerprint: t.db.EnsurePublication()}
		t.work.next(func() error { return t.note(ready) })
		return nil
	}
	maker := &slotMaker{term: t}
	t.work.next(func() error {
		if t.state.Backfill != "" {
			t.work.next(func() error { return t.listExported(maker.export) })
			maker.ready.Frontier.Snapshot = maker.export.Snapshot
		}
		return t.note(maker.ready)
	})
	maker.create(&t.work)
	return nil
}

// slotMaker makes the slot. While the relay polls, it does so in a task of its own.
type slotMaker struct {
	term *term
	task task
	// claimed is set from the claim on the slot's name until the slot is made.
	claimed bool

	ready  checkpoint.SlotReady
	export pg.Export
	err    error
}

func (m *slotMaker) create(on *task) {
	t := m.term
	var writersEnded func() bool
	on.next(func() error {
		m.ready.Fingerprint = t.db.EnsurePublication()
		return nil
	}, func() error {
		switch slot := t.db.ReadSlot(); {
		case !t.db.MayReplicate:
			return errRefused
		case slot.Exists && !t.state.OwnsSlot(slot.Name):
			return cmp.Or(slot.CheckKind(), errSlotNotOwned)
		}
		m.claimed, writersEnded = true, t.db.AwaitWriters()
		return t.note(checkpoint.SlotClaimed{})
	}, func() (err error) {
		switch {
		case t.stopping:
			err = errStopping
		case !writersEnded():
			return errWait
		default:
			m.ready.LSN, m.export, err = t.db.CreateSlot()
		}
		if m.claimed = false; err != nil && (!t.db.Slot.Exists || errors.Is(err, pg.ErrSlotExists)) {
			_ = t.note(checkpoint.SlotReleased{}) // Its write has no condition.
		}
		return err
	})
}

func (m *slotMaker) advance() {
	if m != nil && !m.task.idle() {
		m.err = m.task.advance()
	}
}

// cancel does nothing once the slot is made.
func (m *slotMaker) cancel() {
	if m == nil || m.task.idle() {
		return
	}
	m.task.abandon()
	if m.err = errRevoked; m.claimed && !m.term.db.Slot.Exists {
		_ = m.term.note(checkpoint.SlotReleased{}) // Its write has no condition.
	}
}
