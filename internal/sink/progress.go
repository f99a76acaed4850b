package sink

import (
	"time"

	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
)

// Progress says how far the sink has come.
type Progress struct {
	// Confirmed counts the leading records that Kafka has confirmed or that are durably parked.
	Confirmed uint64
	// Oldest is the earliest commit time among the records that wait first in line, or zero if none waits.
	Oldest time.Time
}

// Progress reports on the records so far.
func (s *Sink) Progress() Progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	progress := Progress{Confirmed: s.confirmed(), Oldest: s.oldestUncommitted}
	consider := func(committed time.Time) {
		if progress.Oldest.IsZero() || committed.Before(progress.Oldest) {
			progress.Oldest = committed
		}
	}
	for lane := range s.busy {
		consider(time.UnixMicro(lane.first().Committed))
	}
	if len(s.refusals) > 0 {
		consider(s.refusals[0].Committed)
	}
	return progress
}

func (s *Sink) confirmed() uint64 {
	if s.options.transactions != nil {
		return s.committed
	}
	return min(s.firstInLanes(), s.firstUnparked())
}

// firstInLanes is the lowest ordinal that is still on its way to Kafka.
func (s *Sink) firstInLanes() uint64 {
	first := s.appended
	for lane := range s.busy {
		first = min(first, lane.first().Ordinal)
	}
	return first
}

func (s *Sink) firstUnparked() uint64 {
	if len(s.refusals) == 0 {
		return s.appended
	}
	return s.refusals[0].Ordinal
}

// published gathers the records that Kafka has taken until they count as published, which in a transaction is at its commit.
type published []sameCommit

type sameCommit struct {
	events int
	// committed is in Unix microseconds.
	committed int64
}

func (p *published) add(entries []batch.Entry) {
	for _, entry := range entries {
		if last := len(*p) - 1; last >= 0 && (*p)[last].committed == entry.Committed {
			(*p)[last].events++
		} else {
			*p = append(*p, sameCommit{1, entry.Committed})
		}
	}
}

func (p *published) report(to Observer, now time.Time) {
	for _, group := range *p {
		to.Published(group.events, time.Duration(now.UnixMicro()-group.committed)*time.Microsecond)
	}
	*p = (*p)[:0]
}
