package replication

import (
	"time"

	"github.com/outbox-relay/outbox-relay/internal/decode"
)

const (
	// behindAfter is how late the server must send a transaction for a pause to cost nothing that matters.
	behindAfter = 250 * time.Millisecond
	longestFill = 50 * time.Millisecond
	// largestFill is most of what a server's socket holds by default.
	largestFill  = 3 << 20
	smallestFill = 64 << 10
	// shortRead is less than the server sends at once from a full socket.
	shortRead = 32 << 10
	// largeMessage is an average size from which the send calls no longer matter, and a pause only holds the server up.
	largeMessage = 2 << 10
)

// pacer decides when to leave the socket unread. The server makes one send call per row, and as long as each
// becomes a packet they are most of its work. Behind a full socket they merge, and it goes twice as fast.
// So a reader that is behind anyway empties the socket, and then waits for it to fill.
type pacer struct {
	behind, emptied bool
	// fill is how many bytes a pause should gather.
	fill int

	// The rest describes the time since the last pause began.
	pausedAt  time.Time
	lastPause time.Duration
	gathered  int
	messages  int
	lastSent  time.Time
	// stall is the longest time between two messages, by the server's clock.
	stall time.Duration
}

func (p *pacer) saw(message *decode.Message, inTransaction bool) {
	switch message.Kind {
	case decode.Keepalive:
		p.behind = p.behind && inTransaction
		return
	case decode.Begin:
		p.behind = message.Sent.Sub(message.Committed) > behindAfter
	default:
	}
	p.messages++
	p.stall, p.lastSent = max(p.stall, message.Sent.Sub(p.lastSent)), message.Sent
}

func (p *pacer) read(count, room int) {
	p.emptied, p.gathered = count < min(room, shortRead), p.gathered+count
}

// pause returns how long to wait before the next read: as long as the server, at its recent rate, takes to send fill.
func (p *pacer) pause(now time.Time) time.Duration {
	if !p.behind || !p.emptied {
		return 0
	}
	if p.gathered > p.messages*largeMessage {
		if p.gathered > largestFill {
			p.restart(now)
		}
		return 0
	}
	busy := min(now.Sub(p.pausedAt), time.Second)
	switch {
	case p.fill == 0:
		p.fill = largestFill
	case p.stall > p.lastPause/4:
		// The server had to wait, so the sockets on the way hold less than was thought.
		p.fill, busy = max(p.fill*3/4, smallestFill), max(busy-p.stall, busy/4)
	default:
		p.fill = min(p.fill*5/4, largestFill)
	}
	p.lastPause = min(busy*time.Duration(p.fill)/time.Duration(p.gathered+1), longestFill)
	p.restart(now)
	return p.lastPause
}

func (p *pacer) restart(now time.Time) { p.pausedAt, p.gathered, p.messages, p.stall = now, 0, 0, 0 }
