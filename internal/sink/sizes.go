package sink

import (
	"context"
	"strconv"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/postgres/parked"
)

// refusalMemory bounds the harm of a limit that one broker reported before another had applied it.
const refusalMemory = 5 * time.Minute

// sizeCheck spares the database and Kafka the sending of large events that are sure to be refused again.
type sizeCheck struct {
	options Options
	// limits has each topic's max.message.bytes in this pass, or zero where that cannot be read.
	limits map[string]int
	// refusedUnder has, by position, the limit that an event has failed under. Only sending tells a compressed size.
	refusedUnder map[int64]int
	forgotten    time.Time
}

func newSizeCheck(options Options) *sizeCheck {
	return &sizeCheck{options: options, limits: map[string]int{}, refusedUnder: map[int64]int{}}
}

func (s *sizeCheck) beginPass() {
	clear(s.limits)
	if time.Since(s.forgotten) > refusalMemory {
		s.forget()
	}
}

func (s *sizeCheck) forget() {
	clear(s.refusedUnder)
	s.forgotten = time.Now()
}

func (s *sizeCheck) refused(e *parked.Event) { s.refusedUnder[e.Position] = s.limits[e.Record.Topic] }

func (s *sizeCheck) mayFit(ctx context.Context, c parked.Candidate) bool {
	limit := s.limit(ctx, string(c.Topic))
	// A row in pieces has yet to be mapped, and its record may be much smaller.
	if _, tried := s.refusedUnder[c.Position]; c.PiecesSize > 0 {
		return !tried || s.refusedUnder[c.Position] != limit
	}
	return limit == 0 || c.Payload < int64(limit) || s.options.Kafka.Compression != "none" && s.refusedUnder[c.Position] != limit
}

func (s *sizeCheck) limit(ctx context.Context, topic string) int {
	const setting = "max.message.bytes"
	if _, known := s.limits[topic]; !known {
		settings, _ := s.options.Client.TopicConfig(ctx, topic, setting)
		s.limits[topic], _ = strconv.Atoi(settings[setting])
	}
	return s.limits[topic]
}
