package core

import (
	"strconv"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/test/simulation/core/pg"
)

// firstKey is the model's source.backfill_where.
const firstKey = "first-key"

// conditions stands for SQL: it has the meaning of each backfill condition that a State may hold.
type conditions map[string]pg.Condition

func newConditions() conditions {
	return conditions{
		"":                    func(*pg.Row) bool { return false },
		checkpoint.Everything: func(*pg.Row) bool { return true },
		firstKey:              func(r *pg.Row) bool { return r.Key == 0 },
	}
}

func (c conditions) name(condition pg.Condition) string {
	name := strconv.Itoa(len(c))
	c[name] = condition
	return name
}

func (t *term) listExported(export pg.Export) error {
	if t.db.Table.OID != t.table.OID {
		return errRowsChanged
	}
	rows := export.Rows & t.db.Rows(t.world.conditions[t.state.Backfill])
	t.exported = &rows
	return t.note(checkpoint.Listed{Rows: int64(rows.Count())})
}

func (t *term) backfill() {
	if exported := t.exported; exported != nil {
		t.exported = nil
		t.publishListing(*exported, exportedListing)
		return
	}
	t.work.next(func() error { return t.awaitVisible(t.state.ScanTo.Snapshot) }, func() error {
		rows, err := t.list()
		t.publishListing(rows, laterListing)
		return err
	})
}

func (t *term) list() (pg.Events, error) {
	if t.db.Table.OID != t.table.OID {
		return 0, errRowsChanged
	}
	rows, from := t.db.Select(t.world.conditions[t.state.Backfill]), t.state.ScanTo.Snapshot
	if t.state.Phase == checkpoint.BackfillBeforeScan {
		return rows & t.db.Rows(func(r *pg.Row) bool { return from.Sees(r.TxID) }), t.db.CheckRemoved(func(r *pg.Row) bool { return r.Commit != 0 })
	}
	// The later rows are in the slot. They can be told from the others only while all of those are untouched.
	if listed := rows & t.db.Rows(func(r *pg.Row) bool { return from.Sees(r.Xmin) }); t.state.BackfillRows != nil && int64(listed.Count()) == *t.state.BackfillRows {
		return listed, nil
	}
	return rows, nil
}

// publishListing copies the rows at once, as the server does, and publishes one with each step.
func (t *term) publishListing(rows pg.Events, via source) {
	var steps []step
	for _, id := range t.db.InOrder(rows) {
		listed := record{id: id, via: via, altered: t.altered(t.db.Row(id))}
		steps = append(steps, func() error {
			if t.stopping {
				return errStopping
			}
			t.sink.publish(listed)
			return nil
		})
	}
	t.work.next(append(steps, t.sink.flush, func() error { return t.note(checkpoint.Backfilled{}) })...)
}
