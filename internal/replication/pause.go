package replication

import "time"

const (
	longestPause = 50 * time.Millisecond
	// largestFill is most of the 4 MiB that Linux lets a send buffer grow to by default.
	largestFill, smallestFill = 3 << 20, 64 << 10
	// shortRead is less than the server sends at once from a full socket.
	shortRead = 32 << 10
	// A message that waited for longer than stillQueued has more behind it, perhaps beyond a proxy, so a pause would not help.
	stillQueued = 2 * time.Millisecond
)

// pauses has the reader empty the socket, and then wait for as long as the server needs to fill the buffers between them.
// A fixed pause would leave a server with small buffers idle.
type pauses struct {
	emptied bool
	// fill is how many bytes a pause should gather.
	fill int
	// recent spans a few pauses, since one may end just before a large row comes.
	recent flow
	last   pause
}

// pause describes the time since a pause began.
type pause struct {
	began  time.Time
	length time.Duration
	// end is by the server's clock.
	end time.Time
	// early is the bytes sent before the end. A server that sent next to none cannot have found the sockets full.
	early int
	// stall is how long the server was silent around the end, beyond what making the next message takes.
	stall time.Duration
	bytes int
}

func (p *pauses) saw(previous, sent time.Time, size int) {
	switch {
	case sent.Before(p.last.end):
		p.last.early += size
	case previous.Before(p.last.end) && p.last.early >= shortRead:
		p.last.stall = sent.Sub(previous) - p.recent.timeFor(size)
	}
}

func (p *pauses) read(count, room int) {
	p.emptied, p.last.bytes = count < min(room, shortRead), p.last.bytes+count
}

func (p *pauses) next(now, lastSent time.Time, queued time.Duration) time.Duration {
	if !p.emptied || queued > stillQueued {
		return 0
	}
	length := p.plan(now.Sub(p.last.began))
	p.last = pause{began: now, length: length, end: lastSent.Add(length)}
	return length
}

// plan returns how long the server takes to send fill, at its recent rate.
func (p *pauses) plan(busy time.Duration) time.Duration {
	switch {
	case busy > time.Second:
		// Earlier rates say nothing about this backlog, so a short pause measures it.
		p.fill, p.recent = largestFill, flow{}
		return longestPause / 10
	case p.last.stall > p.last.length/4:
		// The server was blocked during the pause, so the buffers hold less than fill.
		p.fill, busy = max(p.fill*3/4, smallestFill), max(busy-p.last.stall, busy/4)
	default:
		p.fill = min(p.fill*5/4, largestFill)
	}
	p.recent = flow{p.recent.bytes/2 + p.last.bytes, p.recent.took/2 + busy}
	return min(p.recent.timeFor(p.fill), longestPause)
}

// flow is what the server has sent in some time.
type flow struct {
	bytes int
	took  time.Duration
}

func (f flow) timeFor(bytes int) time.Duration {
	return f.took * time.Duration(bytes) / time.Duration(f.bytes+1)
}
