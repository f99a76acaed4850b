package sink

import (
	"context"

	"github.com/outbox-relay/outbox-relay/internal/kafka/producer"
)

// standby keeps events back until a synchronous standby has their transactions, so that no failover can undo an event
// that Kafka has. Postgres streams a transaction as soon as it is on the primary's disk.
type standby struct {
	monitor   *producer.Monitor
	producer  *producer.Producer
	replicate func(context.Context) error
	// taken is the sink's count of events. The standby has the transactions of those below replicated.
	taken            *uint64
	replicated       uint64
	awaited, running bool
}

func (s *standby) set(awaited bool) {
	if awaited && !s.running {
		s.running = true
		s.monitor.Go(s.run)
	}
	if awaited != s.awaited {
		s.awaited = awaited
		s.release()
	}
}

func (s *standby) release() {
	if s.awaited {
		s.producer.Release(s.replicated)
	} else {
		s.producer.Release(producer.NoOrdinal)
	}
}

// run ends once no standby is awaited, so that it costs nothing on a server without one.
func (s *standby) run(ctx context.Context) error {
	defer func() { s.running = false }()
	for {
		if err := s.monitor.Await(ctx, func() bool { return !s.awaited || s.producer.CloseUnreleased() }); err != nil || !s.awaited {
			return err
		}
		taken := *s.taken
		if err := s.monitor.Unlocked(func() error { return s.replicate(ctx) }); err != nil {
			return err
		}
		s.replicated = taken
		s.release()
	}
}
