package sink

import "context"

// release keeps records back until a synchronous standby has their transactions, so that no failover can undo an event
// that Kafka has. Postgres streams a transaction as soon as it is on the primary's disk.
type release struct {
	awaitsStandby bool
	// The standbys have the transactions of the records below released.
	released uint64
}

// AwaitStandby says whether records must wait for Options.Replicate.
func (s *Sink) AwaitStandby(await bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.awaitsStandby != await {
		s.awaitsStandby = await
		s.push()
	}
}

// unreleased reports whether the lane's next batch has to wait for a standby.
func (r *release) unreleased(l *lane) bool {
	if !r.awaitsStandby || len(l.batches) == 0 || l.inFlight {
		return false
	}
	entries := l.batches[0].Entries()
	return entries[len(entries)-1].Ordinal >= r.released
}

func (s *Sink) releaseReplicated(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		if err := s.unlocked(func() error { return s.releaseWake.wait(ctx) }); err != nil {
			return err
		}
		waiting, end := false, s.appended
		for l := range s.busy {
			if s.unreleased(l) {
				// A batch that went on growing would never be released.
				l.closeFirst()
				waiting = true
			}
		}
		if !waiting {
			continue
		}
		if err := s.unlocked(func() error { return s.options.Replicate(ctx) }); err != nil {
			return err
		}
		s.released = end
		s.push()
	}
}
