package sink

import (
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
)

// Hold replaces the keys whose events go to the Parker with the given ones and those of refusals not stored yet.
// No Park may complete between reading the keys and this call.
func (s *Sink) hold(stored []event.OrderKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := make(map[event.OrderKey]uint64, len(stored))
	for _, key := range stored {
		held[key] = s.held[key]
	}
	for i := range s.refusals {
		if key, ordered := s.refusals[i].Record.OrderKey(); ordered {
			held[key] = s.held[key]
		}
	}
	s.held = held
}

// Holds reports whether the events of any key go to the Parker.
func (s *Sink) holdsKeys() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.held) > 0
}

func (s *Sink) isHeld(record *event.Record, ordinal uint64) bool {
	if len(s.held) == 0 {
		return false
	}
	key, _ := record.OrderKey()
	from, held := s.held[key]
	return held && ordinal >= from
}

// divert refuses a record if an earlier one of its key is parked.
func (s *Sink) divert(record *event.Record, ordinal uint64, committed int64) bool {
	held := s.isHeld(record, ordinal)
	if held {
		s.refuse(record, ordinal, committed, cause{reason: event.Behind, detail: "an earlier event of its key is parked"})
	}
	return held
}

// sweepFirst takes the events of held keys out of the lane's first batch, and reports whether there were any.
func (s *Sink) sweepFirst(l *lane) bool {
	if l.first().Ordinal >= l.sweepBelow {
		return false
	}
	for entry, record := range l.batches[0].Records(l.topic.name) {
		if s.isHeld(record, entry.Ordinal) {
			s.regroupFirst(l, len(l.batches[0].Entries()), func(entry batch.Entry, record *event.Record) bool {
				return !s.divert(record, entry.Ordinal, entry.Committed)
			})
			s.announce()
			return true
		}
	}
	return false
}
