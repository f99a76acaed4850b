package sink

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

const (
	// refusalOverhead is roughly the memory that a refusal takes besides its key and value.
	refusalOverhead = 384
	// These bound one call of the Parker.
	parkEvents, parkBytes = 1000, 4 << 20
)

// Parker keeps the events that Kafka will not take.
type Parker interface {
	// Park stores refusals durably and in order. It may block. With exactly-once delivery, transaction names
	// the Kafka transaction that they stand or fall with; otherwise it is zero.
	Park(ctx context.Context, refusals []Refusal, transaction int64) error
}

// Refusal is a refused event, and its place among those that the sink was given, from 0.
type Refusal struct {
	event.Refusal
	Ordinal uint64
}

// footprint counts a row that is stored in pieces whole, so that such rows do not pile up in Postgres while parking is full.
func (r *Refusal) footprint() int {
	size := refusalOverhead + r.Record.Size() + int(r.Pieces.Size)
	for _, value := range r.Record.Source.Values {
		if !r.Record.HasValue(value) {
			size += len(value)
		}
	}
	return size
}

type cause struct {
	reason event.Reason
	detail string
	// creating is set for a topic that the relay has just made, and alertAt as in event.Refusal.
	creating bool
	alertAt  time.Time
}

type parking struct {
	// held gives, for each key with a parked event, the ordinal from which its events must follow that one.
	held map[event.OrderKey]uint64
	// refusals are not stored yet. They are sorted by ordinal.
	refusals []Refusal
}

// Refuse takes an event that could not be made into a record, in its turn. Call AwaitRoom first.
func (s *Sink) Refuse(refusal event.Refusal, origin event.Origin) {
	if s.Covers(origin) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queueRefusal(Refusal{refusal, s.take(&refusal.Record, origin)})
}

func (s *Sink) refuse(record *event.Record, ordinal uint64, committed int64, why cause) {
	s.queueRefusal(Refusal{
		event.Refusal{Record: record.Clone(), Committed: time.UnixMicro(committed), Reason: why.reason, Detail: why.detail, AlertAt: why.alertAt},
		ordinal,
	})
}

func (s *Sink) queueRefusal(refusal Refusal) {
	if key, ordered := refusal.Record.OrderKey(); ordered && !s.isHeld(&refusal.Record, refusal.Ordinal) {
		s.held[key] = refusal.Ordinal
	}
	s.refusals = slices.Insert(s.refusals, s.refusalsBelow(refusal.Ordinal), refusal)
	s.buffered += refusal.footprint()
	s.parkWake.signal()
}

// refuseFirst refuses the lane's first batch. Later events of its keys are swept out as their batches come up.
func (s *Sink) refuseFirst(l *lane, why cause) error {
	if s.isPositionTopic(l.topic) {
		return fmt.Errorf("write the position to %s: %s", l.topic.name, why.detail)
	}
	if err := s.abandonWire(l); err != nil {
		return err
	}
	s.refuseUnsent(l, why)
	return nil
}

func (s *Sink) refuseUnsent(l *lane, why cause) {
	for entry, record := range l.batches[0].Records(l.topic.name) {
		s.refuse(record, entry.Ordinal, entry.Committed, why)
	}
	s.replaceFirst(l)
	l.sweepBelow = s.appended
}

func (s *Sink) refusalsBelow(ordinal uint64) int {
	count, _ := slices.BinarySearchFunc(s.refusals, ordinal, func(r Refusal, ordinal uint64) int {
		return cmp.Compare(r.Ordinal, ordinal)
	})
	return count
}

// parkable counts the refusals that no earlier record is still ahead of. Parked sooner, an event would,
// after a crash, stand in line before an earlier one of its key.
func (s *Sink) parkable() int {
	below := s.firstInLanes()
	if s.options.transactions != nil {
		below = min(below, s.sendBelow)
	}
	count, ready := 0, min(s.refusalsBelow(below), parkEvents)
	for size := 0; count < ready && size < parkBytes; count++ {
		size += s.refusals[count].footprint()
	}
	return count
}

func (s *Sink) parkRefusals(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		if len(s.refusals) == 0 {
			if err := s.unlocked(func() error { return s.parkWake.wait(ctx) }); err != nil {
				return err
			}
			continue
		}
		if err := s.await(ctx, func() bool { return s.parkable() > 0 }); err != nil {
			return err
		}
		ready, transaction := slices.Clone(s.refusals[:s.parkable()]), s.token
		if err := s.unlocked(func() error { return s.options.parker.Park(ctx, ready, transaction) }); err != nil {
			return err
		}
		for i := range ready {
			s.buffered -= ready[i].footprint()
		}
		s.refusals, s.parkedToken = slices.Delete(s.refusals, 0, len(ready)), transaction
		s.announce()
	}
}
