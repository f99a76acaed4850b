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
	// queuedAfter is how much later than the quickest a message must arrive to have stood in a queue.
	queuedAfter = 2 * time.Millisecond
)

// pacer decides when to leave the socket unread. The server makes one send call per row, and as long as each
// becomes a packet they are most of its work. Behind a full socket they merge, and it goes twice as fast.
// Large rows gain too, as they reach Kafka in fewer requests.
// So a reader that is behind anyway empties the socket, and then waits for it to fill.
type pacer struct {
	behind, emptied bool
	// fill is how many bytes a pause should gather.
	fill int
	flow flow
	// quickest is the shortest time that a message took to arrive, plus the difference between the clocks.
	quickest time.Duration

	// The rest describes the time since the last pause began.
	pausedAt           time.Time
	lastPause          time.Duration
	gathered, messages int
	// lastSent and pauseEnd are by the server's clock.
	lastSent, pauseEnd time.Time
	// stall is how long the server was silent around the pause's end, beyond what making the next message takes.
	stall time.Duration
}

func (p *pacer) saw(message *decode.Message, size int, inTransaction bool) {
	switch message.Kind {
	case decode.Keepalive:
		p.behind = p.behind && inTransaction
		return
	case decode.Begin:
		p.behind = message.Sent.Sub(message.Committed) > behindAfter
	default:
	}
	if p.lastSent.Before(p.pauseEnd) && !message.Sent.Before(p.pauseEnd) {
		p.stall = message.Sent.Sub(p.lastSent) - p.flow.timeFor(size)
	}
	p.lastSent = message.Sent
	p.messages++
}

func (p *pacer) read(count, room int) {
	p.emptied, p.gathered = count < min(room, shortRead), p.gathered+count
}

// pause returns how long to wait before the next read: as long as the server, at its recent rate, takes to send fill.
func (p *pacer) pause(now time.Time) time.Duration {
	if !p.behind || !p.emptied {
		return 0
	}
	busy, transit := now.Sub(p.pausedAt), now.Sub(p.lastSent)
	p.quickest = min(p.quickest, transit)
	switch {
	case busy > time.Second:
		// What went before says nothing of this backlog, so a short pause takes its measure.
		p.fill, p.flow, p.quickest = largestFill, flow{}, transit
		return p.begin(now, longestFill/10)
	case transit > p.quickest+queuedAfter:
		// The socket is empty only because the link is long: more waits at the other end.
		return 0
	case p.stall > p.lastPause/4:
		// The server had to wait, so the sockets on the way hold less than was thought.
		p.fill, busy = max(p.fill*3/4, smallestFill), max(busy-p.stall, busy/4)
	default:
		p.fill = min(p.fill*5/4, largestFill)
	}
	p.flow = flow{p.flow.bytes/2 + p.gathered, p.flow.messages/2 + p.messages, p.flow.took/2 + busy}
	return p.begin(now, min(p.flow.timeFor(p.fill), longestFill))
}

func (p *pacer) begin(now time.Time, pause time.Duration) time.Duration {
	p.pausedAt, p.lastPause, p.pauseEnd = now, pause, p.lastSent.Add(pause)
	p.gathered, p.messages, p.stall = 0, 0, 0
	return pause
}

// flow is what the server has sent of late. It spans a few pauses, since one may end just before a large row comes.
type flow struct {
	bytes, messages int
	took            time.Duration
}

func (f flow) timeFor(bytes int) time.Duration {
	return f.took * time.Duration(bytes) / time.Duration(f.bytes+1)
}

func (f flow) messageSize() int { return f.bytes / (f.messages + 1) }
