package park

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/sink"
)

const (
	pageEvents = 2000
	pageBytes  = 8 << 20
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
	// limits has each topic's max.message.bytes as of the last round. Under the same limit, too large stays too large.
	limits map[string]string
	sent   int

	after       int64
	limitRaised map[string]bool
	stuckKeys   map[event.OrderKey]bool
	stuckTopics map[string]bool
	// offered counts the events given to the sink; refused holds its refusals by ordinal, and is read only after a flush.
	offered uint64
	refused map[uint64]event.Refusal
}

// candidate is a parked event without its content.
type candidate struct {
	Position   int64
	Topic, Key []byte
	Reason     event.Reason
	Size       int
}

func (r *round) run(ctx context.Context) error {
	r.limitRaised, r.stuckKeys, r.stuckTopics = map[string]bool{}, map[event.OrderKey]bool{}, map[string]bool{}
	r.refused = map[uint64]event.Refusal{}
	r.options.Parker, r.options.TopicWait, r.options.Transactions = r, topicWait, nil
	return sink.Run(ctx, r.options, func(ctx context.Context, out *sink.Sink) error {
		for {
			events, last, err := r.nextPage(ctx)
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

func (r *round) nextPage(ctx context.Context) (events []Event, last bool, err error) {
	var candidates []candidate
	err = r.lot.do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		rows, _ := conn.Query(ctx, `
			SELECT position, topic, key, reason, coalesce(length(value), 0) + coalesce(4 * pg_column_size(source_row), 0)
			FROM outbox_relay.parked WHERE relay = $1 AND position > $2 AND transaction IS NULL ORDER BY position LIMIT $3`,
			r.lot.cfg.Name, r.after, pageEvents)
		candidates, err = pgx.CollectRows(rows, pgx.RowToStructByPos[candidate])
		return err
	})
	last = len(candidates) < pageEvents
	var positions []int64
	size := 0
	for _, c := range candidates {
		if size >= pageBytes {
			last = false
			break
		}
		if r.after = c.Position; r.worthOffering(ctx, c) {
			positions, size = append(positions, c.Position), size+c.Size
		}
	}
	if len(positions) > 0 {
		err = r.lot.do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
			events, err = Load(ctx, conn, r.lot.cfg.Name, "position = ANY ($2)", positions)
			return err
		})
	}
	return events, last, err
}

func (r *round) worthOffering(ctx context.Context, c candidate) bool {
	key := event.OrderKey{Topic: string(c.Topic), Key: string(c.Key)}
	if r.stuckTopics[key.Topic] || r.stuckKeys[key] {
		return false
	}
	if c.Reason == event.TooLarge && !r.mayFitNow(ctx, key.Topic) {
		r.stuckKeys[key] = key.Key != ""
		return false
	}
	return true
}

func (r *round) mayFitNow(ctx context.Context, topic string) bool {
	const setting = "max.message.bytes"
	if _, known := r.limitRaised[topic]; !known {
		// Without the right to read the limit, or with a failure, the event is simply sent.
		settings, _ := r.options.Client.TopicConfig(ctx, topic, setting)
		limit := settings[setting]
		r.limitRaised[topic], r.limits[topic] = limit == "" || limit != r.limits[topic], limit
	}
	return r.limitRaised[topic]
}

func (r *round) offer(ctx context.Context, out *sink.Sink, events []Event) error {
	sendCtx, cancel := context.WithTimeoutCause(ctx, pageTimeout, errKafkaSilent)
	defer cancel()
	for i := range events {
		if err := r.send(sendCtx, out, &events[i]); err != nil {
			return err
		}
	}
	if err := out.Flush(sendCtx); err != nil {
		return err
	}
	var batch pgx.Batch
	var published []int64
	for i := range events {
		e := &events[i]
		again, refused := r.refused[r.offered+uint64(i)]
		if !refused {
			published = append(published, e.Position)
			continue
		}
		key, ordered := e.Record.OrderKey()
		r.stuckKeys[key] = ordered
		if again.Reason == event.TopicMissing || again.Reason == event.TopicForbidden {
			r.stuckTopics[key.Topic] = true
		}
		if detail := postgres.Text(again.Detail); again.Reason != event.Behind && (again.Reason != e.Reason || detail != e.Detail) {
			batch.Queue("UPDATE outbox_relay.parked SET reason = $3, detail = $4 WHERE relay = $1 AND position = $2",
				r.lot.cfg.Name, e.Position, again.Reason, detail)
		}
	}
	clear(r.refused)
	r.offered, r.sent = r.offered+uint64(len(events)), r.sent+len(published)
	batch.Queue("DELETE FROM outbox_relay.parked WHERE relay = $1 AND position = ANY ($2)", r.lot.cfg.Name, published)
	return r.lot.do(ctx, func(ctx context.Context, conn *pgx.Conn) error { return conn.SendBatch(ctx, &batch).Close() })
}

// send maps a row that was unusable again, since the mapping may have been corrected.
func (r *round) send(ctx context.Context, out *sink.Sink, e *Event) error {
	origin := event.Origin{Committed: e.Committed}
	if e.Source == nil {
		return out.Append(ctx, &e.Record, origin)
	}
	var record *event.Record
	router, err := r.lot.cfg.Mapping().Bind(e.Source.Columns)
	if err == nil {
		record, err = router.Route(e.Source.Values)
	}
	if err != nil {
		return out.Refuse(ctx, event.Refusal{Record: e.Record, Reason: event.UnusableRow, Detail: err.Error()}, origin)
	}
	return out.Append(ctx, record, origin)
}
