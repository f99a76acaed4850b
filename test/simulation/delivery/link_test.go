package delivery

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// requestLimit is the size above which a broker may hang up. Only a large event is above it alone.
	requestLimit = 120 << 10
	// slowChunk is what a slow link carries in a second.
	slowChunk = 8 << 10
)

// link is one process's way to the cluster. It sees each request as it is sent, and brings about the mishaps.
type link struct {
	*network
	name string
	// alive ends when the process dies. What it has sent by then still arrives.
	alive context.Context
	// frozen holds up new connections and answers.
	frozen *gate
	// sender judges each produce request, by what holds at the moment that it starts.
	sender sender

	mu sync.Mutex
	// throttles has the last pause that each broker has asked for.
	throttles map[string]pause
}

type sender interface {
	// evicted reports whether Postgres has ended the process's session for its silence.
	evicted() bool
	// sent judges a batch, and notes whether it is invalid.
	sent(b *batch)
}

type pause struct{ from, until time.Time }

// connection joins a connection of the relay's to one of kfake's.
type connection struct {
	*link
	broker      string
	relay, fake net.Conn
}

func (l *link) dial(ctx context.Context, _, addr string) (net.Conn, error) {
	dialed := time.Now()
	if err := l.frozen.pass(ctx); err != nil {
		return nil, err
	}
	if err := sleep(ctx, l.latency); err != nil {
		return nil, err
	}
	if l.alive.Err() != nil || l.strikes(unreachable, kmsg.ApiVersions, addr) {
		return nil, syscall.ECONNREFUSED
	}
	fake, err := l.cluster.network.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	theirs, ours := net.Pipe()
	c, requests := &connection{l, addr, ours, fake}, make(chan *request, 8)
	l.connections.Go(func() { c.receive(dialed, requests) })
	l.connections.Go(func() {
		defer context.AfterFunc(l.alive, c.hangUp)()
		defer fake.Close()
		working := true
		for r := range requests {
			working = working && c.serve(r)
		}
	})
	return theirs, nil
}

func (c *connection) hangUp() { _ = c.relay.Close() }

// receive reads requests as soon as the relay writes them.
func (c *connection) receive(dialed time.Time, requests chan<- *request) {
	defer close(requests)
	for count := 0; ; count++ {
		var start [6]byte
		if _, err := io.ReadFull(c.relay, start[:]); err != nil || c.alive.Err() != nil {
			return
		}
		kind, decided := kmsg.Key(binary.BigEndian.Uint16(start[4:])), time.Now()
		if count == 1 {
			// The relay opened the connection for this request. The one before was ApiVersions.
			decided = dialed
		}
		if kind == kmsg.Produce {
			c.checkMayProduce(decided)
		}
		frame := make([]byte, 4+binary.BigEndian.Uint32(start[:]))
		if !c.readRest(kind, frame[copy(frame, start[:]):]) {
			return
		}
		r, err := parseRequest(frame)
		if err != nil {
			c.history.violatef("%s sent a malformed %s request: %v", c.name, kind.Name(), err)
			return
		}
		for _, b := range r.batches {
			c.sender.sent(b)
		}
		requests <- r
	}
}

func (c *connection) readRest(kind kmsg.Key, rest []byte) bool {
	if len(rest) < slowChunk || !c.strikes(slowLink, kind, c.broker) {
		_, err := io.ReadFull(c.relay, rest)
		return err == nil
	}
	for chunk := range slices.Chunk(rest, slowChunk) {
		if _, err := io.ReadFull(c.relay, chunk); err != nil {
			return false
		}
		c.sleep(time.Second)
	}
	return true
}

func (c *connection) checkMayProduce(decided time.Time) {
	if c.sender.evicted() {
		c.history.violatef("lease: %s started a produce request after Postgres had evicted it", c.name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if asked := c.throttles[c.broker]; decided.After(asked.from) && decided.Before(asked.until) {
		c.history.violatef("quota: %s produced to %s %v before its pause was over", c.name, c.broker, asked.until.Sub(decided))
	}
}

// serve takes a request to the broker and its answer back, and reports whether the connection still works.
func (c *connection) serve(r *request) bool {
	strikes := func(m mishap) bool {
		struck := c.strikes(m, r.kind, c.broker)
		if struck {
			c.history.notef("%s to %s, %v: %s", c.name, c.broker, r, m)
		}
		return struck
	}
	c.sleep(between(c.dice, c.latency/2, c.latency))
	switch {
	case len(r.frame) > requestLimit && strikes(oversizedRequest), strikes(hangUpBefore):
		c.hangUp()
		return false
	case strikes(lostRequest):
		return false
	case strikes(lateRequest):
		c.sleep(between(c.dice, time.Second, time.Minute))
	}
	answer, err := c.answer(r)
	switch {
	case err != nil:
		c.history.violatef("kfake did not answer %v: %v", r, err)
		fallthrough
	case strikes(hangUpAfter):
		c.hangUp()
		return false
	case strikes(lostAnswer):
		return false
	case strikes(lateAnswer):
		c.sleep(between(c.dice, time.Second, 25*time.Second))
	}
	if c.frozen.pass(c.alive) != nil {
		return false
	}
	if _, err := c.relay.Write(answer.frame); err != nil {
		return false
	}
	if now := time.Now(); answer.throttle > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.throttles[c.broker] = pause{now, now.Add(answer.throttle)}
	}
	return true
}
