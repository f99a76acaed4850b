package core

import (
	"errors"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/decode"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/test/simulation/core/pg"
)

// sampleInterval is longer than the relay's, so that a quiet stream's position is due after few steps.
const sampleInterval = 3 * time.Second

var errOlderShape = checkpoint.Gapf(checkpoint.GapOlderShape, "the next rows in the slot lack the column of their key")

// streamer reads the slot in the term's work, and acknowledges in a task of its own.
type streamer struct {
	term   *term
	stream *pg.Stream
	// until is set for a drain, and is where that ends.
	until  event.LSN
	origin event.Origin
	// leaving is set while the relation's inserts stay in the slot, and pinned from the first such relation on.
	leaving, pinned, finishing bool

	acks      task
	watermark *checkpoint.Watermark
	schedule  checkpoint.Schedule
	// lastTurn is set once the work has taken over from that task.
	lastTurn bool
}

func (t *term) stream(until event.LSN) {
	s, from := &streamer{term: t, until: until}, t.state.LSN
	t.streamer = s
	t.work.next(s.checkSlot, func() (err error) {
		if err = t.checkSlotFree(); err == nil && !t.db.MayReplicate {
			err = errRefused
		}
		if err == nil {
			s.stream, err = t.db.Stream(from)
		}
		return err
	}, s.checkSlot, func() error {
		s.watermark, s.origin.Position = checkpoint.NewWatermark(from), event.Position{Generation: t.state.Generation, Timeline: t.db.Timeline}
		return nil
	}, s.receive)
}

func (t *term) closeStream() {
	if s := t.streamer; s != nil && s.stream != nil {
		s.acks.abandon()
		s.stream.Close()
	}
	t.streamer = nil
}

func (s *streamer) checkSlot() error {
	t := s.term
	opening := checkpoint.StreamOpening{Slot: t.db.ReadSlot(), Fingerprint: t.db.Fingerprint()}
	t.work.next(func() error { return t.observe(&t.work, opening) })
	return nil
}

// receive takes one message.
func (s *streamer) receive() error {
	t := s.term
	if (s.finishing || t.stopping) && !s.stream.InTransaction() {
		return s.finish(nil)
	}
	message, err := s.stream.Receive()
	if err == nil {
		err = s.handle(&message)
	}
	switch gap, _ := errors.AsType[checkpoint.Gap](err); {
	case gap.Kind.InStream():
		return s.finish(err)
	case err != nil:
		return err
	case s.until != 0 && message.Kind != decode.Begin && message.LSN >= s.until:
		return s.finish(nil)
	}
	t.work.next(s.receive)
	return nil
}

func (s *streamer) handle(message *pg.Message) error {
	out, position := s.term.sink, &s.origin.Position
	switch {
	case message.Kind == decode.Relation:
		return s.bind(&message.Row)
	case message.Kind == decode.Insert && !s.leaving:
		position.Ordinal++
		out.publish(record{id: message.Row.ID, origin: s.origin})
	case message.Kind == decode.Begin:
		s.origin.Committed, position.Commit, position.Sent, position.Ordinal = message.Committed, message.LSN, message.Sent.UnixMicro(), 0
		s.watermark.Begin()
	case message.Kind == decode.Commit && !s.pinned:
		s.watermark.Commit(message.LSN, out.taken())
	case message.Kind == decode.Keepalive && !s.pinned:
		s.watermark.Keepalive(message.LSN, out.taken())
	}
	return nil
}

func (s *streamer) bind(row *pg.Row) error {
	t := s.term
	if err := t.note(checkpoint.PublicationSeen{Fingerprint: t.db.Fingerprint()}); err != nil {
		return err
	}
	s.leaving = s.until != 0 && row.Table == t.table.OID
	if s.pinned = s.pinned || s.leaving; !s.leaving && t.world.config.mapsRegion && (row.Table != t.table.OID || row.Columns < t.table.Region) {
		return errOlderShape
	}
	return nil
}

// finish flushes, stores and acknowledges all that was read, and then ends the stream with the given error.
func (s *streamer) finish(cause error) error {
	t := s.term
	t.work.next(t.sink.flush, func() error {
		if !s.acks.idle() {
			return errWait
		}
		s.lastTurn = true
		return s.acknowledge(&t.work, true)
	}, func() error {
		if t.closeStream(); cause != nil || s.until == 0 {
			return cause
		}
		if t.stopping {
			return errStopping
		}
		return t.note(checkpoint.Drained{})
	})
	return nil
}

// tick takes the next step of the acknowledger.
func (s *streamer) tick() error {
	if s == nil || s.watermark == nil || s.lastTurn {
		return nil
	}
	if s.acks.idle() {
		s.term.world.machine.Wait(sampleInterval)
		s.acks.next(func() error { return s.acknowledge(&s.acks, false) })
	}
	return s.term.advance(&s.acks)
}

func (s *streamer) acknowledge(on *task, last bool) error {
	t := s.term
	sample := checkpoint.WALSample{At: t.world.machine.Now(), Frontier: t.db.Now(), Inserted: t.db.Inserted, Flushed: t.db.Flushed, OwnWrites: t.writes}
	on.next(func() error {
		events := t.sink.confirmed
		if streamed, due := s.schedule.Next(sample, s.watermark.Confirm(events), events, last); due {
			on.next(func() error { return t.observe(on, streamed) })
		}
		return nil
	})
	return t.note(checkpoint.PublicationSeen{Fingerprint: t.db.Fingerprint()})
}
