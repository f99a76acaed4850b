package relay

import (
	"context"
	"errors"
	"fmt"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/mapping"
	"github.com/outbox-relay/outbox-relay/internal/sink"
	"github.com/outbox-relay/outbox-relay/internal/sink/park"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

// publisher is where rows from every source become records in the sink.
type publisher struct {
	*sink.Sink
	lot *park.Lot
	// tableShape is that of the rows which are read from the table.
	tableShape *shape
	table      *table.Table
	rowLimit   config.Size
	// events counts what the sink has taken.
	events uint64
	// sent is how far Kafka's own record says that exactly-once delivery has come.
	sent event.Position
}

// shape is the columns of some rows, and the router for them.
type shape struct {
	*event.Shape
	router *mapping.Router
}

func newShape(columns []event.Column, router *mapping.Router) *shape {
	return &shape{&event.Shape{Columns: columns}, router}
}

// publish routes a row and appends its record. An error means that the sink took nothing.
func (p *publisher) publish(ctx context.Context, shape *shape, row event.Row, origin event.Origin) error {
	if p.sent.Covers(origin) {
		return nil
	}
	record, unusable := shape.router.Route(row)
	record.Source = event.SourceRow{Shape: shape.Shape, Values: row}
	var err error
	if unusable == nil {
		err = p.Append(ctx, record, origin)
	} else if err = p.AwaitRoom(ctx); err == nil {
		p.Refuse(event.Refusal{Record: record.Clone(), Committed: origin.Committed, Reason: event.UnusableRow, Detail: unusable.Error()}, origin)
	}
	if err == nil {
		p.events++
	}
	return err
}

// publishLarge parks a row that is above the limit without holding it in memory, unless only columns that its record
// does not need make it large. ctx ends only a wait for room.
func (p *publisher) publishLarge(ctx context.Context, shape *shape, large *event.LargeRow, origin event.Origin) error {
	if p.sent.Covers(origin) {
		return nil
	}
	if err := p.AwaitRoom(ctx); err != nil {
		return err
	}
	p.Push()
	tooLarge := &config.RowSizeError{Size: config.Size(large.Size), Limit: p.rowLimit}
	row, pieces, err := p.lot.ReadLarge(context.WithoutCancel(ctx), large, p.table.Uses(shape.Columns))
	switch {
	case errors.Is(err, event.ErrKeyHidden):
		return fmt.Errorf("cannot park a row, as %w: %w", err, tooLarge)
	case err != nil:
		return fmt.Errorf("park a large row: %w", err)
	case pieces.ID == 0:
		return p.publish(ctx, shape, row, origin)
	}
	// The record is good only for its id, topic and key.
	record, _ := shape.router.Route(row)
	record.Value, record.Source = nil, event.SourceRow{Shape: shape.Shape, Values: row}
	p.Refuse(event.Refusal{Record: record.Clone(), Committed: origin.Committed, Reason: event.TooLarge, Detail: tooLarge.Error(), Pieces: pieces}, origin)
	p.events++
	return nil
}

// publishRead publishes a row that was read from the table.
func (p *publisher) publishRead(ctx context.Context, row *table.Row, position event.Position) error {
	origin := event.Origin{Committed: row.Created, Position: position}
	if row.Large != nil {
		return p.publishLarge(ctx, p.tableShape, row.Large, origin)
	}
	return p.publish(ctx, p.tableShape, row.Values, origin)
}
