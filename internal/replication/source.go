package replication

import (
	"context"
	"errors"
	"sync"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/decode"
	"github.com/outbox-relay/outbox-relay/internal/event"
)

// ErrLeaveInSlot is how a Binder says that a relation's inserts are events, but for a later stream.
var ErrLeaveInSlot = errors.New("the relation's events stay in the slot")

// Binder says where the inserts of a Relation message's table go. It returns nil for a table that is no outbox.
type Binder func(ctx context.Context, relation *decode.Message) (event.Publish, error)

// Source passes a stream's inserts to an output, and knows up to which LSN that has confirmed them.
type Source struct {
	stream *Stream
	out    event.Output

	mu        sync.Mutex
	watermark *checkpoint.Watermark
	// pinned keeps the watermark before the first event that stays in the slot.
	pinned bool
}

// NewSource takes a stream from which nothing has been received.
func NewSource(stream *Stream, out event.Output) *Source {
	return &Source{stream: stream, out: out, watermark: checkpoint.NewWatermark(stream.acknowledged)}
}

// Run reads until the stream fails, is finished or, if until is set, has passed that LSN. In the last two cases it returns nil.
// The events' positions are of the given generation.
func (s *Source) Run(ctx context.Context, bind Binder, generation int64, until event.LSN) error {
	var message decode.Message
	origin := event.Origin{Position: event.Position{Generation: generation, Timeline: s.stream.Timeline}}
	for {
		err := s.stream.Receive(&message)
		if errors.Is(err, ErrFinished) {
			return nil
		} else if err != nil {
			return err
		}
		switch message.Kind {
		case decode.Insert:
			if publish := s.stream.outboxes[message.RelationID]; publish != nil {
				origin.Position.Ordinal++
				err = publish(ctx, message.Row, message.Large, origin)
			}
		case decode.Begin:
			origin.Committed = message.Committed
			origin.Position.Commit, origin.Position.Sent, origin.Position.Ordinal = message.LSN, message.Sent.UnixMicro(), 0
			s.mark(&message)
		case decode.Commit, decode.Keepalive:
			if s.mark(&message); until != 0 && message.LSN >= until {
				return nil
			}
		case decode.Relation:
			if s.stream.outboxes[message.RelationID], err = bind(ctx, &message); errors.Is(err, ErrLeaveInSlot) {
				s.pinned, err = true, nil
			}
		case decode.Other:
		}
		if err != nil {
			return err
		}
	}
}

func (s *Source) mark(message *decode.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.pinned:
	case message.Kind == decode.Begin:
		s.watermark.Begin()
	case message.Kind == decode.Commit:
		s.watermark.Commit(message.LSN, s.out.Taken())
	default:
		s.watermark.Keepalive(message.LSN, s.out.Taken())
	}
}

// Confirmed returns the LSN up to which the output has confirmed every event, and its count of confirmed events.
// Any goroutine may call it.
func (s *Source) Confirmed() (event.LSN, uint64) {
	events := s.out.Confirmed()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watermark.Confirm(events), events
}
