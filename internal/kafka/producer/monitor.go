package producer

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Monitor is a lock with its waiters, and the goroutines that work under it. A producer shares one with its caller,
// so that a record costs one lock, and none can slip in between a rejection and the caller's reaction to it.
type Monitor struct {
	sync.Mutex
	ctx   context.Context
	group *errgroup.Group
	// changed is closed by Broadcast. It is nil while nobody waits.
	changed chan struct{}
}

// WithMonitor calls main, without the lock. Once that returns or a goroutine fails, it ends them all and waits for them.
func WithMonitor(ctx context.Context, main func(context.Context, *Monitor) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		err := main(ctx, &Monitor{ctx: ctx, group: group})
		if err == nil {
			stop()
		}
		return err
	})
	return group.Wait()
}

// Go runs work in a goroutine that holds the lock.
func (m *Monitor) Go(work func(context.Context) error) {
	if m.ctx.Err() != nil {
		return
	}
	m.group.Go(func() error {
		m.Lock()
		defer m.Unlock()
		if err := work(m.ctx); m.ctx.Err() == nil {
			return err
		}
		return nil
	})
}

// Unlocked runs I/O for a caller that holds the lock.
func (m *Monitor) Unlocked(work func() error) error {
	m.Unlock()
	defer m.Lock()
	return work()
}

// Await lets go of the lock until ready holds.
func (m *Monitor) Await(ctx context.Context, ready func() bool) error {
	for !ready() {
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		changed := m.changed
		m.Unlock()
		select {
		case <-changed:
			m.Lock()
		case <-ctx.Done():
			m.Lock()
			return context.Cause(ctx)
		}
	}
	return nil
}

// Broadcast has every waiter look at its condition again.
func (m *Monitor) Broadcast() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}
