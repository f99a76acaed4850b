package core

import (
	"errors"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/test/simulation/core/pg"
)

// patience is how many rounds the relay and the operator get to deliver everything.
const patience = 400

// decision is a run of recover, with --backfill or with --accept-loss.
type decision struct {
	backfill bool
	// before has the rows that were written before it, and inSlot those that the slot could give then.
	before, inSlot pg.Events
	// slotReplaced says that somebody has made a slot of that name since, which is not the one that it decided on.
	slotReplaced bool
}

func (w *world) recover(backfill bool) {
	w.crash()
	inSlot, _ := w.db.InSlot(0)
	w.term = newTerm(w, &decision{backfill: backfill, before: w.db.Written(), inSlot: inSlot})
}

// settle ends the faults, and has the operator follow the relay's advice until all is delivered.
func (w *world) settle() {
	w.kafka.down, w.trouble = false, nil
	w.db.CommitAll()
	if w.term == nil || w.term.streamer == nil || w.term.streamer.stream == nil || w.term.streamer.stream.PID != w.db.Slot.Holder {
		w.db.Slot.Holder = 0
	}
	for range patience {
		w.run(1)
		w.sink().unpark()
		if w.trouble != nil {
			w.followAdvice(w.trouble)
			w.trouble = nil
		}
		if w.judge.outstanding() == "" {
			return
		}
	}
	violated("stuck: %s, in phase %q", w.judge.outstanding(), w.db.Stored().Phase)
}

// followAdvice does what the message of an error and the runbook say, and no more.
func (w *world) followAdvice(trouble error) {
	switch gap, _ := errors.AsType[checkpoint.Gap](trouble); {
	case gap.Kind == checkpoint.GapOlderShape, errors.Is(trouble, errNoRegion):
		w.reconfigure(func(c *config) { c.mapsRegion = false })
	case gap.Exists():
		if w.db.Table.Broken() {
			w.track()
		}
		w.recover(true)
	case errors.Is(trouble, errMayNotReplicate), errors.Is(trouble, errRefused):
		w.db.MayReplicate = true
	case errors.Is(trouble, errNotTracked):
		w.track()
	case errors.Is(trouble, errForeignLabels):
		for id := range w.db.ForeignLabels().All() {
			w.db.Row(id).TxID = 0
		}
	case event.IsMistake(trouble):
		// The others are of a slot that the relay cannot use. Naming another comes to the same as removing this one.
		w.dropSlot()
	}
}

func (w *world) track() {
	if w.db.Table.Broken() {
		w.judge.allow(checkpoint.GapTrackingLost, checkpoint.GapSequenceAltered)
	}
	w.db.Track()
}

func (w *world) dropSlot() {
	w.judge.allow(checkpoint.GapSlotGone, checkpoint.GapSlotUnreadable)
	w.db.Slot = pg.Slot{}
}
