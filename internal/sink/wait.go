package sink

import "context"

// wake tells one goroutine that it may have work. Signals do not pile up.
type wake chan struct{}

func newWake() wake { return make(wake, 1) }

func (w wake) signal() {
	select {
	case w <- struct{}{}:
	default:
	}
}

func (w wake) wait(ctx context.Context) error {
	select {
	case <-w:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// await lets go of the lock until ready holds.
func (s *Sink) await(ctx context.Context, ready func() bool) error {
	for !ready() {
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		changed := wake(s.changed)
		s.mu.Unlock()
		err := changed.wait(ctx)
		s.mu.Lock()
		if err != nil {
			return err
		}
	}
	return nil
}

// announce has every waiter look at its condition again.
func (s *Sink) announce() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func (s *Sink) hasRoom() bool { return s.buffered < int(s.options.Kafka.BufferSize) && !s.paused }

func (s *Sink) awaitRoom(ctx context.Context) error {
	if s.hasRoom() {
		return nil
	}
	s.push()
	return s.await(ctx, s.hasRoom)
}

// unlocked runs I/O for a caller that holds the lock.
func (s *Sink) unlocked(work func() error) error {
	s.mu.Unlock()
	defer s.mu.Lock()
	return work()
}

// Pause blocks Append until resume is called.
func (s *Sink) Pause() (resume func()) {
	set := func(paused bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.paused = paused
		s.announce()
	}
	set(true)
	return func() { set(false) }
}
