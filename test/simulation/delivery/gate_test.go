package delivery

import (
	"context"
	"sync"
)

// gate holds goroutines up for as long as anyone keeps it shut. The zero gate is open.
type gate struct {
	mu      sync.Mutex
	keepers int
	opened  chan struct{}
}

func (g *gate) shut() (open func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.keepers++; g.keepers == 1 {
		g.opened = make(chan struct{})
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.keepers--; g.keepers == 0 {
			close(g.opened)
		}
	}
}

func (g *gate) pass(ctx context.Context) error {
	g.mu.Lock()
	shut, opened := g.keepers > 0, g.opened
	g.mu.Unlock()
	if !shut {
		return nil
	}
	select {
	case <-opened:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
