package replication

import (
	"time"

	"github.com/outbox-relay/outbox-relay/internal/decode"
)

const (
	// behindAfter is how late the server must send a transaction for the stream to count as behind.
	behindAfter = 250 * time.Millisecond
	// On a link shorter than nearRoundTrip, a small receive buffer does not limit the throughput.
	nearRoundTrip = 500 * time.Microsecond
	// smallBuffer fills early in a pause, so that the server queues for the rest. It must exceed a loopback packet of 64 KiB.
	smallBuffer = 128 << 10
	// Two clocks drift apart by less than one part in clockDrift.
	clockDrift = 10_000
)

// pacer speeds up a stream that is behind. The walsender makes one write for each row, and sending each as a packet is
// much of its work. When it cannot send at once, its writes merge into larger packets. So the pacer keeps a short queue
// at the server: by pausing its reads on a short link (pause.go), and by narrowing the TCP window on a long one (window.go).
type pacer struct {
	// roundTrip is zero if it is not known.
	roundTrip      time.Duration
	behind, shrunk bool
	// lastSent is by the server's clock.
	lastSent time.Time
	// quickest is the shortest time that a message has taken to arrive, plus the difference between the clocks.
	quickest time.Duration
	lookedAt time.Time

	pauses pauses
	window window
}

// pace is what to do before a read. Zero values ask for nothing.
type pace struct {
	pause time.Duration
	// buffer is a new size for the receive buffer, and window a limit on what the server has in flight.
	buffer, window int
}

func (p *pacer) saw(message *decode.Message, size int, inTransaction bool) {
	switch message.Kind {
	case decode.Keepalive:
		p.behind = p.behind && inTransaction
	case decode.Begin:
		p.behind = message.Sent.Sub(message.Committed) > behindAfter
	default:
	}
	p.pauses.saw(p.lastSent, message.Sent, size)
	p.lastSent = message.Sent
}

func (p *pacer) read(count, room int) {
	p.pauses.read(count, room)
	p.window.gathered += count
}

func (p *pacer) next(now time.Time) pace {
	if p.lastSent.IsZero() {
		return pace{}
	}
	switch queued := p.queued(now); {
	case !p.behind:
		return pace{window: p.window.open()}
	case p.roundTrip >= nearRoundTrip:
		return pace{window: p.window.next(now, p.roundTrip, queued)}
	case p.shrunk || p.roundTrip == 0:
		// A link of unknown length keeps its buffer, as a small one might limit it.
		return pace{pause: p.pauses.next(now, p.lastSent, queued)}
	default:
		p.shrunk = true
		return pace{pause: p.pauses.next(now, p.lastSent, queued), buffer: smallBuffer}
	}
}

// queued returns how long the last message waited in socket buffers on its way.
func (p *pacer) queued(now time.Time) time.Duration {
	transit := now.Sub(p.lastSent)
	if p.lookedAt.IsZero() {
		p.quickest, p.lookedAt = transit, now
	}
	p.quickest, p.lookedAt = min(p.quickest+now.Sub(p.lookedAt)/clockDrift, transit), now
	return transit - p.quickest
}
