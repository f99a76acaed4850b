package broker

import (
	"slices"
	"sync"
	"time"
)

// idleLimit is below the idle timeouts of brokers and of common load balancers.
const idleLimit = 2 * time.Minute

// pool holds idle connections by address. The most recently used goes out first, so that spare ones age.
type pool struct {
	mu     sync.Mutex
	idle   map[string][]*connection
	swept  time.Time
	closed bool
}

// take returns nil if no connection to addr is fit for use.
func (p *pool) take(addr string) *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, conn := range slices.Backward(p.idle[addr]) {
		if time.Until(conn.mutedUntil) > 0 {
			continue
		}
		p.idle[addr] = slices.Delete(p.idle[addr], i, i+1)
		if !conn.retireIfStale() {
			return conn
		}
	}
	return nil
}

func (p *pool) put(addr string, conn *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		conn.close()
		return
	}
	if p.idle == nil {
		p.idle = map[string][]*connection{}
	}
	p.idle[addr] = append(p.idle[addr], conn)
	if conn.lastUsed.Sub(p.swept) > idleLimit {
		p.swept = conn.lastUsed
		for addr, conns := range p.idle {
			p.idle[addr] = slices.DeleteFunc(conns, (*connection).retireIfStale)
		}
	}
}

// drop closes the idle connections to a broker: what broke one has most likely broken all.
func (p *pool) drop(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.idle[addr] {
		conn.close()
	}
	delete(p.idle, addr)
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conns := range p.idle {
		for _, conn := range conns {
			conn.close()
		}
	}
	p.idle, p.closed = nil, true
}
