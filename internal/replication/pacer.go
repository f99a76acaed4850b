package replication

import (
	"time"

	"github.com/outbox-relay/outbox-relay/internal/decode"
)

const (
	// behindAfter is how late the server must send a transaction for a short wait to cost nothing that matters.
	behindAfter = 250 * time.Millisecond
	// nearRoundTrip divides the links that a small receive buffer does not throttle from the rest.
	nearRoundTrip = 500 * time.Microsecond
	// largeMessage is an average size from which the send calls no longer matter.
	largeMessage = 2 << 10
	// A receive buffer for bufferedMessages fills at once, so that the server queues for most of a pause.
	bufferedMessages = 320
	// smallestBuffer must exceed the 64 KiB of a loopback packet.
	smallestBuffer, largestBuffer = 128 << 10, 512 << 10
	// Two clocks drift apart by less than one part in clockDrift.
	clockDrift = 10_000
)

// pacer speeds up a stream that is behind. The server makes one send call per row, and as long as each becomes
// a packet they are most of its work. While it has data that it may not send yet they merge, and it goes twice as fast.
// A near server is made to queue by pauses in reading (pause.go), and a far one by a tight TCP window (window.go).
// Large rows get pauses on any link, and so reach Kafka in fewer requests.
type pacer struct {
	roundTrip time.Duration
	behind    bool
	// messageSize is the average of the last thousand or so.
	messageSize float64
	// buffer only grows, since a shrinking one drops packets.
	buffer int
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
	p.messageSize += (float64(size) - p.messageSize) / 1024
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
	case p.roundTrip < nearRoundTrip:
		return pace{pause: p.pauses.next(now, p.lastSent, queued), buffer: p.growBuffer()}
	case p.messageSize > largeMessage:
		return pace{pause: p.pauses.next(now, p.lastSent, queued), window: p.window.open()}
	default:
		return pace{window: p.window.next(now, p.roundTrip, queued)}
	}
}

func (p *pacer) growBuffer() int {
	size := min(max(int(p.messageSize)*bufferedMessages, smallestBuffer), largestBuffer)
	// A link of unknown length may be one that a small buffer throttles.
	if size <= p.buffer || p.roundTrip == 0 {
		return 0
	}
	p.buffer = size
	return size
}

// queued returns how long the last message stood in queues on its way.
func (p *pacer) queued(now time.Time) time.Duration {
	transit := now.Sub(p.lastSent)
	if p.lookedAt.IsZero() {
		p.quickest, p.lookedAt = transit, now
	}
	p.quickest, p.lookedAt = min(p.quickest+now.Sub(p.lookedAt)/clockDrift, transit), now
	return transit - p.quickest
}
