package park

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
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
	if errors.Is(err, ErrKeyHidden) && e.Pieces.ID != 0 && l.mayLoad(e.Pieces.Size) {
		if err := l.loadPieces(ctx, e); err != nil {
			return err
		}
		record, err = mapper.Map(e.Record.Source)
		e.Record.Source = event.SourceRow{}
	}
	moved := record.Topic != e.Record.Topic
	switch e.Record = record.Clone(); {
	case errors.Is(err, ErrKeyHidden):
		return config.Errorf("the config cannot map the event that is parked at position %d, and later events could overtake it, as %w: "+
			"go back to the former config until it is sent, or give it up with `outbox-relay parked discard --position %[1]d`", e.Position, err)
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
