package park

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/sink"
)

const (
	// topicWait is enough for a topic that is created on demand.
	topicWait = 500 * time.Millisecond
	// A round ends during an outage, so that an event which is discarded meanwhile stays unsent.
	shortestPatience, longestPatience = 20 * time.Second, 20 * time.Minute
)

var errKafkaSilent = errors.New("no answer from Kafka")

// round offers each parked event to Kafka once, in order, except those behind one that fails again.
type round struct {
	lot      *Lot
	mapper   *Mapper
	patience time.Duration
	sizes    *sizeCheck
	sent     int

	pages       pager
	stuckKeys   map[event.OrderKey]bool
	stuckTopics map[string]bool
	// offered counts the events given to the sink; refused holds its refusals by ordinal, and is read only after a flush.
	offered uint64
	refused map[uint64]event.Refusal
}

func (r *round) run(ctx context.Context, options sink.Options) error {
	r.sizes.beginRound()
	r.pages = pager{lot: r.lot, condition: "transaction IS NULL"}
	r.stuckKeys, r.stuckTopics = map[event.OrderKey]bool{}, map[string]bool{}
	r.refused = map[uint64]event.Refusal{}
	options.Parker, options.TopicWait, options.Transactions = r, topicWait, nil
	return sink.Run(ctx, options, func(ctx context.Context, out *sink.Sink) error {
		for {
			events, last, err := r.pages.next(ctx, r.worthOffering)
			if err == nil && len(events) > 0 {
				err = r.offer(ctx, out, events)
			}
			if err != nil || last {
				return err
			}
		}
	})
}

// Park hears of the events that Kafka refuses again. They are in the table already.
func (r *round) Park(_ context.Context, refusals []sink.Refusal, _ int64) error {
	for _, refusal := range refusals {
		r.refused[refusal.Ordinal] = event.Refusal{Reason: refusal.Reason, Detail: refusal.Detail}
	}
	return nil
}

func (r *round) worthOffering(ctx context.Context, c candidate) bool {
	key, ordered := event.OrderKeyOf(string(c.Topic), c.Key)
	if r.stuckTopics[string(c.Topic)] || r.stuckKeys[key] {
		return false
	}
	if c.Reason == event.UnusableRow || !r.lot.mayLoad(c.PiecesSize) || c.Reason == event.TooLarge && !r.sizes.mayFit(ctx, c) {
		r.stuckKeys[key] = ordered
		return false
	}
	return true
}

func (r *round) offer(ctx context.Context, out *sink.Sink, events []Event) error {
	if err := r.send(ctx, out, events); err != nil {
		return err
	}
	var published []int64
	var changed []*Event
	for i := range events {
		e := &events[i]
		if again, refused := r.refused[r.offered+uint64(i)]; !refused {
			published = append(published, e.Position)
		} else if r.noteRefusal(e, again) {
			changed = append(changed, e)
		}
	}
	clear(r.refused)
	r.offered, r.sent = r.offered+uint64(len(events)), r.sent+len(published)
	if err := r.lot.remove(ctx, published); err != nil || len(changed) == 0 {
		return err
	}
	return r.lot.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error { return r.lot.storeReasons(ctx, conn, changed) })
}

// send maps the events, and waits until Kafka has taken or refused each.
func (r *round) send(ctx context.Context, out *sink.Sink, events []Event) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		confirmed := out.Progress().Confirmed
		cancel(retry.Every(ctx, r.patience, func() error {
			before := confirmed
			if confirmed = out.Progress().Confirmed; confirmed == before {
				return errKafkaSilent
			}
			return nil
		}))
	}()
	for i := range events {
		if err := r.sendOne(ctx, out, &events[i]); err != nil {
			return err
		}
	}
	return out.Flush(ctx)
}

func (r *round) sendOne(ctx context.Context, out *sink.Sink, e *Event) error {
	origin := event.Origin{Committed: e.Committed}
	if e.Record.Source.Shape == nil {
		return out.Append(ctx, &e.Record, origin)
	}
	if e.Pieces.ID != 0 {
		if err := r.lot.loadPieces(ctx, e); errors.Is(err, pgx.ErrNoRows) {
			// It has just been discarded.
			out.Refuse(event.Refusal{Record: e.Record, Reason: event.Behind}, origin)
			return nil
		} else if err != nil {
			return err
		}
	}
	record, err := r.mapper.Map(e.Record.Source)
	e.Record.Source, e.Record.Headers = event.SourceRow{}, []event.Header{{Value: bytes.Clone(record.ID())}}
	if err == nil {
		return out.Append(ctx, record, origin)
	}
	out.Refuse(event.Refusal{Record: e.Record, Reason: event.UnusableRow, Detail: err.Error()}, origin)
	return nil
}

// noteRefusal spares the rest of the round what waits behind the event, and reports whether it has a new reason.
func (r *round) noteRefusal(e *Event, again event.Refusal) bool {
	key, ordered := e.Record.OrderKey()
	r.stuckKeys[key] = ordered
	switch again.Reason {
	case event.Behind:
		return false
	case event.TopicMissing, event.TopicForbidden:
		r.stuckTopics[e.Record.Topic] = true
	case event.TooLarge:
		r.sizes.refused(e)
	case event.InvalidRecord, event.UnusableRow:
	}
	before := e.Refusal
	if e.Reason, e.Detail = again.Reason, again.Detail; e.Reason != before.Reason {
		r.lot.log(&e.Refusal)
	}
	return e.Reason != before.Reason || postgres.Text(e.Detail) != before.Detail
}
