package telemetry

import "time"

// backlog bounds the age of the oldest unsent event that is not parked. Where the relay cannot see that event,
// it reports the oldest time that is possible, so an unknown age never reads as zero.
type backlog struct {
	// waiting gives the commit time of the oldest event in the sink, or zero. It is nil while there is no sink.
	waiting func() time.Time
	// No unsent event is older than floor.
	floor time.Time
	// Until currentUntil, an empty sink means that nothing is unsent.
	currentUntil time.Time
}

// WatchSink takes the source of the oldest waiting event's commit time, or nil once the sink has ended.
func (s *State) WatchSink(waiting func() time.Time) {
	s.BehindSince()
	s.change(func() { s.backlog.waiting = waiting })
}

// SentThrough notes that all events committed before a moment are sent, and how soon it will be called again.
func (s *State) SentThrough(moment time.Time, nextWithin time.Duration) {
	s.change(func() { s.backlog.floor, s.backlog.currentUntil = moment, moment.Add(nextWithin) })
}

// UnsentSince notes that an event committed at that moment may be unsent, and none before.
func (s *State) UnsentSince(moment time.Time) { s.SentThrough(moment, 0) }

// SeesBacklog reports whether BehindSince is exact, and not merely a bound.
func (s *State) SeesBacklog() bool {
	_, exact := s.readBacklog()
	return exact
}

// BehindSince returns the commit time of the oldest event that may be unsent, or zero if the relay is current.
func (s *State) BehindSince() time.Time {
	oldest, _ := s.readBacklog()
	return oldest
}

func (s *State) readBacklog() (oldest time.Time, exact bool) {
	var waiting func() time.Time
	s.change(func() { waiting = s.backlog.waiting })
	exact = true
	if waiting != nil {
		oldest = waiting()
	}
	s.change(func() {
		if b := &s.backlog; !oldest.IsZero() {
			b.floor = oldest
		} else if time.Now().After(b.currentUntil) {
			oldest, exact = b.floor, false
		}
	})
	return oldest, exact
}
