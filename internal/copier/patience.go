package copier

import (
	"sync"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// patienceMemory is how many times its own length a raised limit lasts.
const patienceMemory = 20

// patience is how long a connection may be silent. A large batch on a slow link looks the same as a dead link,
// so the limit doubles each time that it runs out. It is safe for concurrent use.
type patience struct {
	mu     sync.Mutex
	raised time.Duration
	until  time.Time
}

func (p *patience) limit(now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now.Before(p.until) {
		return p.raised
	}
	return postgres.SilenceLimit
}

func (p *patience) ranOut(limit time.Duration, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.raised = 2 * limit
	p.until = now.Add(patienceMemory * p.raised)
}
