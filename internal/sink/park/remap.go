package park

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
)

// Remap works out the topic and key of each row that was parked under another mapping. Call it before anything is
// published or parked: those are the keys that must be held, or later events would overtake the rows.
func (l *Lot) Remap(ctx context.Context, mapper *Mapper) (err error) {
	if l.mapping, err = mapper.fingerprint(); err != nil {
		return err
	}
	pages := pager{lot: l, condition: fmt.Sprintf("row_columns IS NOT NULL AND mapping IS DISTINCT FROM '%d'", l.mapping)}
	for last := false; !last; {
		var events []Event
		if events, last, err = pages.next(ctx, func(context.Context, candidate) bool { return true }); err != nil {
			return err
		}
		var labels labels
		for i := range events {
			if err := l.remap(ctx, mapper, &events[i]); err != nil {
				return err
			}
			labels.add(&events[i].Refusal)
		}
		if len(events) > 0 {
			err = l.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error { return l.relabel(ctx, conn, events, &labels) })
		}
		if err != nil {
			return fmt.Errorf("map parked rows again: %w", err)
		}
	}
	return nil
}

func (l *Lot) remap(ctx context.Context, mapper *Mapper, e *Event) error {
	record, err := mapper.Map(e.Record.Source)
	if errors.Is(err, event.ErrKeyHidden) && e.Pieces.ID != 0 && l.mayLoad(e.Pieces.Size) {
		if err := l.loadPieces(ctx, e); err != nil {
			return err
		}
		record, err = mapper.Map(e.Record.Source)
		e.Record.Source = event.SourceRow{}
	}
	moved := record.Topic != e.Record.Topic
	switch e.Record = record.Clone(); {
	case errors.Is(err, event.ErrKeyHidden):
		return unmappable(e.Position, err)
	case e.Pieces.ID != 0:
		// Only a round reads the whole row, and finds out whether it is usable.
		e.Reason, e.Record.Value = event.TooLarge, nil
	case err != nil:
		e.Reason, e.Detail = event.UnusableRow, err.Error()
	case moved || e.Reason == event.UnusableRow:
		e.Reason, e.Detail = event.Behind, "the config maps the row anew, and it waits for its turn"
	}
	return nil
}

func unmappable(position int64, why error) error {
	return event.Mistakef("later events could overtake the one that is parked at position %d, as %w: "+
		"until it is sent, map the key and the topic as before, and add any column that this needs to the table again; "+
		"or give the event up with `outbox-relay parked discard --position %[1]d`", position, why)
}

// CheckMapping fails as Remap would for rows whose columns do not give their key, and changes nothing.
func CheckMapping(ctx context.Context, db postgres.Querier, mapper *Mapper) error {
	mapping, err := mapper.fingerprint()
	if err != nil {
		return err
	}
	var position int64
	var columns []byte
	var shapes shapeDecoder
	rows, _ := db.Query(ctx, `SELECT min(position), row_columns FROM outbox_relay.parked
		WHERE relay = $1 AND row_columns IS NOT NULL AND mapping IS DISTINCT FROM $2 GROUP BY row_columns ORDER BY 1`, mapper.cfg.Name, mapping)
	_, err = pgx.ForEachRow(rows, []any{&position, &columns}, func() error {
		shape, err := shapes.decode(columns)
		if err != nil {
			return err
		}
		if mapper.bind(shape); mapper.bindErr != nil {
			return unmappable(position, mapper.bindErr)
		}
		return nil
	})
	if event.IsMistake(err) {
		return err
	}
	return store.Explain(err, "read the parked events")
}
