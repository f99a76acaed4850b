package park

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/route"
)

// Remap makes records of the unusable rows that the config has a place for by now. Call it before anything is published:
// a corrected mapping can give a row another topic or key, and that one must be held, or later events would overtake it.
func (l *Lot) Remap(ctx context.Context) error {
	pages, mapper := pager{lot: l, condition: "source_row IS NOT NULL"}, remapper{mapping: l.cfg.Mapping()}
	for last := false; !last; {
		var events []Event
		var err error
		if events, last, err = pages.next(ctx, func(context.Context, candidate) bool { return true }); err == nil {
			err = l.rewrite(ctx, mapper.changed(events))
		}
		if err != nil {
			return fmt.Errorf("map parked rows again: %w", err)
		}
	}
	return nil
}

func (l *Lot) rewrite(ctx context.Context, events []*Event) error {
	if len(events) == 0 {
		return nil
	}
	return l.do(ctx, func(ctx context.Context, conn *pgx.Conn) error { return rewrite(ctx, conn, l.cfg.Name, events) })
}

// remapper keeps the router for the last shape that it saw. That is nil if the shape lacks a mapped column.
type remapper struct {
	mapping *route.Mapping
	columns []event.Column
	router  *route.Router
}

func (m *remapper) changed(events []Event) (changed []*Event) {
	for i := range events {
		if m.remap(&events[i]) {
			changed = append(changed, &events[i])
		}
	}
	return changed
}

func (m *remapper) remap(e *Event) (changed bool) {
	if !slices.Equal(m.columns, e.Source.Columns) {
		m.columns, m.router = e.Source.Columns, nil
		if router, err := m.mapping.Bind(m.columns); err == nil {
			m.router = router
		}
	}
	if m.router == nil {
		return false
	}
	before, _ := e.Record.OrderKey()
	record, err := m.router.Route(e.Source.Values)
	e.Record = record.Clone()
	if err == nil {
		e.Source, e.Detail = nil, "the config maps the row now, and it waits for its turn"
		return true
	}
	e.Detail = err.Error()
	after, _ := e.Record.OrderKey()
	return after != before
}
