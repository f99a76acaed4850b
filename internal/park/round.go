package park

import (
	"context"
	"errors"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/sink"
)

const (
	// topicWait is enough for a topic that is created on demand.
	topicWait = 500 * time.Millisecond
	// pageTimeout ends a round during an outage.
	pageTimeout = 20 * time.Second
)

var errKafkaSilent = errors.New("no answer from Kafka")

// round offers each parked event to Kafka once, in order, except those behind one that fails again.
type round struct {
	lot     *Lot
	options sink.Options
	sizes   *sizeCheck
	sent    int

	pages       pager
	stuckKeys   map[event.OrderKey]bool
	stuckTopics map[string]bool
	// offered counts the events given to the sink; refused holds its refusals by ordinal, and is read only after a flush.
	offered uint64
	refused map[uint64]event.Refusal
}

func (r *round) run(ctx context.Context) error {
	r.sizes.beginRound()
	r.pages = pager{lot: r.lot, condition: "transaction IS NULL"}
	r.stuckKeys, r.stuckTopics = map[event.OrderKey]bool{}, map[string]bool{}
	r.refused = map[uint64]event.Refusal{}
	r.options.Parker, r.options.TopicWait, r.options.Transactions = r, topicWait, nil
	return sink.Run(ctx, r.options, func(ctx context.Context, out *sink.Sink) error {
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
	if c.Unusable || c.Reason == event.TooLarge && !r.sizes.mayFit(ctx, c) {
		r.stuckKeys[key] = ordered
		return false
	}
	return true
}

func (r *round) offer(ctx context.Context, out *sink.Sink, events []Event) error {
	sendCtx, cancel := context.WithTimeoutCause(ctx, pageTimeout, errKafkaSilent)
	defer cancel()
	for i := range events {
		if err := out.Append(sendCtx, &events[i].Record, event.Origin{Committed: events[i].Committed}); err != nil {
			return err
		}
	}
	if err := out.Flush(sendCtx); err != nil {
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
	if err := r.lot.remove(ctx, published); err != nil {
		return err
	}
	return r.lot.rewrite(ctx, changed)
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
