package relay

import (
	"context"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/route"
	"github.com/outbox-relay/outbox-relay/internal/sink"
)

// publisher is where rows from every source become records in the sink.
type publisher struct {
	*sink.Sink
	// events counts what the sink has taken.
	events uint64
	// sent is how far Kafka's own record says that exactly-once delivery has come.
	sent event.Position
}

// shape is the columns of some rows, and the router for them.
type shape struct {
	columns []event.Column
	router  *route.Router
}

func newShape(columns []event.Column, router *route.Router) *shape { return &shape{columns, router} }

// publish routes a row and appends its record. An error means that the sink took nothing.
func (p *publisher) publish(ctx context.Context, shape *shape, row event.Row, origin event.Origin) error {
	if p.sent.Covers(origin) {
		return nil
	}
	record, err := shape.router.Route(row)
	if err == nil {
		err = p.Append(ctx, record, origin)
	} else {
		err = p.Refuse(ctx, event.Refusal{
			Record: record.Clone(), Committed: origin.Committed, Reason: event.UnusableRow, Detail: err.Error(),
			Source: &event.SourceRow{Columns: shape.columns, Values: row.Clone()},
		}, origin)
	}
	if err == nil {
		p.events++
	}
	return err
}

// tableShape is that of the rows which are read from the table.
func (a *attempt) tableShape() *shape { return &shape{a.table.Mapped(), a.router} }
