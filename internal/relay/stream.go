package relay

import (
	"cmp"
	"context"
	"errors"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/sink/delivery"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// streamer opens the slot as a source, and has an acknowledger store what Kafka confirms of it.
type streamer struct {
	db         *database
	checkpoint *checkpointer
	slots      *slotManager
	health     *health
	out        *delivery.Publisher
	// until is set for a drain, and is where that ends.
	until event.LSN
}

// drain relays the events that the slot holds of a table which this one has replaced.
func (s *streamer) drain(ctx context.Context) (err error) {
	s.until, err = store.Query(ctx, s.db.session, func(ctx context.Context, db postgres.Querier) (end event.LSN, err error) {
		err = db.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn() - '0/0'").Scan(&end)
		return end, err
	})
	if err == nil {
		err = s.run(ctx)
	}
	if err != nil || s.db.stopping.Err() != nil {
		return cmp.Or(err, context.Cause(s.db.stopping))
	}
	return s.checkpoint.note(ctx, checkpoint.Drained{})
}

// run relays the slot from the stored LSN. It returns nil once the stream is finished, or the state machine has closed it.
func (s *streamer) run(ctx context.Context) error {
	s.db.closeReader()
	// The first sample of the server lifts this, if it has no synchronous standby.
	s.out.AwaitStandby(true)
	ctx, done := s.slots.use(ctx)
	defer done(nil)
	var stream *replication.Stream
	err := s.slots.whenFree(ctx, func() (err error) {
		stream, err = s.open(ctx)
		return err
	})
	if err == nil {
		defer stream.Close()
		err = s.relay(ctx, stream)
	}
	if errors.Is(context.Cause(ctx), errSlotRevoked) {
		return nil
	}
	return err
}

// open starts the stream, and checks the slot again once nobody else can move it.
func (s *streamer) open(ctx context.Context) (*replication.Stream, error) {
	from := s.checkpoint.get().LSN
	slot, err := s.checkSlot(ctx)
	if err = cmp.Or(err, slot.CheckFree()); err != nil {
		return nil, err
	}
	conn, err := replication.Dial(ctx, s.db.cfg, s.db.server)
	if err != nil {
		return nil, err
	}
	conn.OnWait(func(what string) { s.db.metrics.SetWaiting(telemetry.OnStream, what) })
	stream, err := conn.Start(ctx, slot, from, s.out.Push)
	if err != nil {
		return nil, err
	}
	if slot, err = s.checkSlot(ctx); err == nil && slot.ActivePID != stream.PID {
		err = errors.New("the replication connection has reached another server than the lock's")
	}
	if err != nil {
		stream.Close()
	}
	return stream, err
}

func (s *streamer) checkSlot(ctx context.Context) (replication.Slot, error) {
	slot, err := s.slots.read(ctx)
	if err != nil {
		return slot, err
	}
	fingerprint, err := store.Query(ctx, s.db.session, s.db.publication.Fingerprint)
	if err != nil {
		return slot, err
	}
	err = s.checkpoint.observe(ctx, checkpoint.StreamOpening{Slot: slot.Slot, Fingerprint: fingerprint}, s.slots.perform)
	return slot, cmp.Or(err, context.Cause(ctx))
}

// relay reads until the stream ends. If it ends at a row or between transactions, all before that is flushed and acknowledged.
func (s *streamer) relay(ctx context.Context, stream *replication.Stream) error {
	defer context.AfterFunc(s.db.stopping, stream.Finish)()
	source := replication.NewSource(stream, s.out)
	relations := &relations{db: s.db, checkpoint: s.checkpoint, out: s.out, draining: s.until != 0}
	acknowledger := &acknowledger{db: s.db, checkpoint: s.checkpoint, slots: s.slots, health: s.health, out: s.out, stream: stream, source: source}
	if _, err := acknowledger.announce(ctx); err != nil {
		return err
	}
	err := retry.WithBackground(ctx, func(ctx context.Context) error {
		// Whatever ends the stream, the socket closes first.
		defer context.AfterFunc(ctx, stream.Close)()
		err := source.Run(ctx, relations.bind, s.checkpoint.get().Generation, s.until)
		gap, _ := errors.AsType[checkpoint.Gap](err)
		if _, tooLarge := errors.AsType[*config.RowSizeError](err); err == nil || tooLarge || gap.Kind.InStream() {
			return cmp.Or(acknowledger.finish(ctx), err)
		}
		return err
	}, stream.KeepAlive, acknowledger.run)
	if err == nil {
		stream.SignOff()
	}
	return err
}
