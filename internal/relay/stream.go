package relay

import (
	"cmp"
	"context"
	"errors"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/decode"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// streamer passes the slot's transactions on, and has its keeper acknowledge what Kafka confirms.
type streamer struct {
	*attempt
	in *replication.Stream
	// shapes has the relations whose inserts are events.
	shapes map[uint32]event.Publish
	// drainTo is set for a stream that only drains what comes before a backfill, and is where it ends at the latest.
	drainTo event.LSN
	keeper
}

// stream relays the slot from the stored LSN. It returns nil after an orderly stop,
// or once it has confirmed the first snapshot of a tracked table.
func (a *attempt) stream(ctx context.Context) error { return a.streamUntil(ctx, 0) }

func (a *attempt) streamUntil(ctx context.Context, drainTo event.LSN) error {
	a.closeReader()
	// The stream acknowledges the stored LSN at once, and a synchronous standby may not have that write yet.
	if err := a.row.touch(ctx); err != nil {
		return err
	}
	// The first reading of the server lifts this, if it has no synchronous standby.
	a.out.AwaitStandby(true)
	row := a.row.get()
	s := &streamer{attempt: a, shapes: map[uint32]event.Publish{}, drainTo: drainTo, keeper: keeper{watermark: checkpoint.NewWatermark(row.LSN)}}
	ctx, done := a.slotUse.begin(ctx)
	defer done()
	if err := a.whenSlotIsFree(ctx, func() error { return s.open(ctx, row) }); err != nil {
		return asGap(err)
	}
	defer s.in.Close()
	defer context.AfterFunc(a.stopping, s.in.Finish)()
	// A slot that could not be read may well fail again at the same place.
	if row.Reason != ReasonUnreadable && !s.draining() {
		if err := a.announce(ctx, telemetry.ModeWAL, "", ""); err != nil {
			return err
		}
	}
	err := retry.WithBackground(ctx, func(ctx context.Context) error {
		// Whatever ends the stream, the socket closes first.
		defer context.AfterFunc(ctx, s.in.Close)()
		return s.relayAll(ctx, row)
	}, s.in.KeepAlive, s.keep)
	if err == nil {
		s.in.SignOff()
	}
	return asGap(err)
}

// open starts the stream, and checks the slot once nobody else can move it.
func (s *streamer) open(ctx context.Context, row *store.Checkpoint) error {
	slot, err := s.checkSlot(ctx, row)
	if err != nil {
		return err
	}
	if err := slot.CheckFree(); err != nil {
		return err
	}
	conn, err := replication.Dial(ctx, s.cfg, s.server)
	if err != nil {
		return err
	}
	conn.OnWait(func(what string) { s.state.SetWaiting(telemetry.OnStream, what) })
	if s.in, err = conn.Start(ctx, slot, row.LSN, s.out.Push); err != nil {
		return err
	}
	s.in.Wanted = func(relation uint32) bool { return s.shapes[relation] != nil }
	if slot, err = s.checkSlot(ctx, row); err == nil && slot.ActivePID != s.in.PID {
		err = errors.New("the replication connection has reached another server than the lock's")
	}
	if err != nil {
		s.in.Close()
	}
	return err
}

func (s *streamer) checkSlot(ctx context.Context, row *store.Checkpoint) (replication.Slot, error) {
	slot, err := s.readSlot(ctx)
	if err != nil {
		return slot, err
	}
	if s.overBudget(slot) {
		s.slotUse.dropped.Store(true)
		return slot, errOverBudget
	}
	fingerprint, err := ask(ctx, s.attempt, s.publication.Fingerprint)
	if gap := slotGap(row, slot, fingerprint); err == nil && gap != nil {
		return slot, gap
	}
	return slot, err
}

// relayAll reads until the stream ends. If it ends between transactions, all before that is flushed and acknowledged.
func (s *streamer) relayAll(ctx context.Context, row *store.Checkpoint) error {
	err := s.read(ctx, event.Position{Generation: row.Generation, Timeline: s.in.Timeline})
	_, tooLarge := errors.AsType[*config.RowSizeError](err)
	switch {
	case errors.Is(err, replication.ErrFinished):
		return s.finish(ctx)
	case tooLarge, errors.Is(err, replication.ErrUnreadable):
		return cmp.Or(s.finish(ctx), err)
	default:
		return err
	}
}

func (s *streamer) read(ctx context.Context, position event.Position) error {
	var message decode.Message
	var origin event.Origin
	for {
		err := s.in.Receive(&message)
		if err != nil {
			return err
		}
		switch message.Kind {
		case decode.Insert:
			if shape := s.shapes[message.RelationID]; shape != nil {
				origin.Position.Ordinal++
				err = shape(ctx, message.Row, message.Large, origin)
			}
		case decode.Begin:
			position.Commit, position.Sent = message.LSN, message.Sent.UnixMicro()
			origin = event.Origin{Committed: message.Committed, Position: position}
			s.mark(func(w *checkpoint.Watermark) { w.Begin() })
		case decode.Commit:
			s.mark(func(w *checkpoint.Watermark) { w.Commit(message.LSN, s.out.Taken()) })
		case decode.Keepalive:
			s.mark(func(w *checkpoint.Watermark) { w.Keepalive(message.LSN, s.out.Taken()) })
		case decode.Relation:
			err = s.bind(ctx, &message)
		case decode.Other:
		}
		if err == nil && s.draining() {
			err = s.checkDrained(ctx, &message)
		}
		if err != nil {
			return err
		}
	}
}
