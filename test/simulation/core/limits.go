package core

import (
	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/test/simulation/core/pg"
)

// excuses are the events of which the manual promises less. Only this file adds to them.
type excuses struct{ loss, repeat, alteration, overtaking, numbering pg.Events }

// nowhere returns the committed events that neither the table nor the slot can give.
func (w *world) nowhere() pg.Events {
	inSlot, _ := w.db.InSlot(0)
	return w.db.Committed() &^ w.db.Kept() &^ inSlot
}

// beginning excuses what a first start leaves out by the user's choice: what lies before a slot that it takes over,
// or the rows from before the start that the backfill settings do not pick (how-it-works.md, "The first start").
func (j *judge) beginning(t *term, began checkpoint.Began, before pg.Events) {
	w, stored := j.world, j.world.db.Stored()
	w.excused.repeat |= w.db.Written()
	if !stored.Phase.UsesSnapshot() || stored.Table != w.db.Table.OID {
		// No relay has known the sequence so far.
		w.excused.numbering |= w.db.Written()
	}
	switch {
	case t.recovery != nil:
		j.deciding(t)
	case began.Adopt:
		inSlot, _ := w.db.InSlot(0)
		w.excused.loss |= w.db.Written() &^ inSlot &^ w.stillToCommit() &^ w.backfillOwes()
		w.db.Slot.Strangers = false
	case stored.Phase == checkpoint.New:
		w.excused.loss |= before&^w.db.Rows(w.conditions[w.config.backfill]) | w.db.Committed()&^w.db.Kept()
	}
}

// backfillOwes returns the rows of the backfill that is under way.
func (w *world) backfillOwes() pg.Events {
	stored := w.db.Stored()
	from, meets := stored.ScanTo.Snapshot, w.conditions[stored.Backfill]
	return w.db.Select(func(r *pg.Row) bool { return meets(r) && (from.IsZero() || from.Sees(r.Xmin)) })
}

// stillToCommit returns the rows of open transactions that the stream will have.
func (w *world) stillToCommit() pg.Events {
	return w.db.Rows(func(r *pg.Row) bool { return r.Commit == 0 && r.Published })
}

// deciding excuses what recover goes past. --backfill gives up only what exists nowhere, and publishes rows as they are now.
// --accept-loss also gives up what only the table has, unless a backfill owes that (commands.md, "recover").
func (j *judge) deciding(t *term) {
	if t.recovery == nil {
		return
	}
	w, stored := j.world, j.world.db.Stored()
	w.excused.repeat |= w.db.Written()
	w.excused.alteration |= w.db.Written()
	inSlot, _ := w.db.InSlot(0)
	if !stored.Phase.UsesSlot() || w.db.Slot.Strangers {
		inSlot = 0
	}
	lost := w.db.Written() &^ inSlot &^ w.stillToCommit()
	switch {
	case t.recovery.backfill:
		lost &^= w.db.Kept()
	case stored.Describes(t.setup):
		lost &^= w.backfillOwes()
	}
	w.excused.loss |= lost
	if stored.Layout.Table != w.db.Table.OID {
		// A dump keeps nothing that shows a change of the sequence.
		w.excused.numbering |= w.db.Written()
	}
	if stored.Table == w.db.Table.OID && stored.Phase != checkpoint.Draining {
		// A former table's events come first only in the recovery from its replacement (tables.md, "Backfilling a plain table").
		w.excused.overtaking |= w.db.Rows(func(r *pg.Row) bool { return r.Table != stored.Table })
	}
}

// unlogged excuses the order of a row that went to an unlogged table, as the stream goes on until the relay next looks
// at the table (guarantees.md, "Its limits").
func (w *world) unlogged(id int) { w.excused.overtaking |= pg.Event(id) }

// rowsRemoved excuses rows that leave a table with no guard while only a backfill could send them
// (how-it-works.md, "The first start", and tables.md, "Backfilling a plain table").
func (w *world) rowsRemoved() {
	if phase := w.db.Stored().Phase; phase == checkpoint.AwaitingSlot || phase == checkpoint.Draining || phase == checkpoint.BackfillBeforeStream {
		w.excused.loss |= w.nowhere()
	}
}

// phaseChanged excuses repeats at a switch between streaming and polling (guarantees.md, "Exactly-once"),
// and rows that were deleted before a plain table had its slot.
func (w *world) phaseChanged(from, to checkpoint.Phase) {
	if from.UsesSlot() != to.UsesSlot() && from != checkpoint.AwaitingSlot {
		w.excused.repeat |= w.db.Written()
	}
	if from == checkpoint.AwaitingSlot && to.UsesSlot() {
		w.excused.loss |= w.nowhere()
		w.db.Slot.Strangers = false
	}
}

// historyChanged excuses repeats after a failover or a restore, and after a change of kafka.delivery (guarantees.md, "Exactly-once").
func (w *world) historyChanged() { w.excused.repeat |= w.db.Written() }

// mayDump rules out a dump of a restored database before recover has finished there. Its rows then carry
// the transaction ids of two clusters, and the relay cannot always tell the sent ones from the others.
func (w *world) mayDump() bool { return w.db.Stored().Layout.Table == w.db.Stored().Table }

// sentBy notes the events that another source may bring again: those of a backfill that does not meet its slot exactly,
// and the last of a stream that the relay has left.
func (w *world) sentBy(r record) {
	if r.via == laterListing || r.via == streamed && !w.db.Stored().Phase.UsesSlot() {
		w.excused.repeat |= pg.Event(r.id)
	}
}

// firstLook excuses the migrations from before the checkpoint row has a layout to compare with.
func (w *world) firstLook() {
	w.excused.alteration |= w.db.Written()
	w.excused.numbering |= w.db.Written()
}

// mayRepeat also holds for a backfill that starts again (guarantees.md, "Exactly-once").
func (w *world) mayRepeat(r record) bool { return r.via == laterListing || w.excused.repeat.Has(r.id) }

// mayBeAltered also holds for a backfill, which publishes the rows as they are now.
func (w *world) mayBeAltered(r record) bool {
	return r.via >= exportedListing || w.excused.alteration.Has(r.id)
}

// mayBeOvertaken returns the earlier events that a record may come before. A backfill goes by seq, whatever became of
// the sequence, and can overtake the events whose rows are gone (tables.md, "Backfilling a plain table").
func (w *world) mayBeOvertaken(r record) pg.Events {
	events, seq := w.excused.overtaking, w.db.Row(r.id).Seq
	misnumbered := w.db.Rows(func(row *pg.Row) bool { return row.Seq > seq })
	switch r.via {
	case streamed:
	case scanned:
		events |= misnumbered & w.excused.numbering
	case exportedListing:
		events |= misnumbered
	case laterListing:
		events |= misnumbered | w.nowhere() | w.db.Rows(func(row *pg.Row) bool { return row.Deleted })
	}
	return events
}
