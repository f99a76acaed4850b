package bed

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
)

// Link is a toxiproxy in front of a server, or of each broker of a cluster. Faults last until Heal.
type Link struct {
	// Addrs are the addresses that clients dial, and Addr is the first.
	Addr  string
	Addrs []string

	t                   T
	proxies             []*toxiproxy.Proxy
	requests, responses flow
}

// NewLink starts a healthy link to the upstream addresses.
func NewLink(t T, upstreams ...string) *Link {
	t.Helper()
	l := &Link{t: t}
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	for _, upstream := range upstreams {
		addr := FreeAddr(t)
		proxy := toxiproxy.NewProxy(server, addr, addr, upstream)
		for direction, flow := range map[string]*flow{"upstream": &l.requests, "downstream": &l.responses} {
			toxic, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"type": "valve", "stream": "` + direction + `"}`))
			Must(t, err)
			toxic.Toxic.(*valve).flow = flow
		}
		l.proxies, l.Addrs = append(l.proxies, proxy), append(l.Addrs, addr)
	}
	l.Addr = l.Addrs[0]
	l.Heal()
	t.Cleanup(func() {
		l.Cut()
		l.open()
	})
	return l
}

// Cut closes all connections and refuses new ones, as a dead server would.
func (l *Link) Cut() {
	for _, proxy := range l.proxies {
		proxy.Stop()
	}
}

// Freeze holds back all data, and the news that a side has closed, as a network partition would.
func (l *Link) Freeze() {
	l.requests.frozen.Store(true)
	l.responses.frozen.Store(true)
}

// Slow delays everything in each direction.
func (l *Link) Slow(delay time.Duration) {
	l.requests.delay.Store(int64(delay))
	l.responses.delay.Store(int64(delay))
}

// DropResponses lets requests arrive and discards the answers.
// Heal closes the connections that lost one.
func (l *Link) DropResponses() { l.responses.dropping.Store(true) }

// Dropped returns how many bytes DropResponses has discarded so far.
func (l *Link) Dropped() int64 { return l.responses.dropped.Load() }

// Requested returns how many bytes clients have sent so far.
func (l *Link) Requested() int64 { return l.requests.passed.Load() }

// Heal ends all faults.
func (l *Link) Heal() {
	l.t.Helper()
	l.open()
	for _, proxy := range l.proxies {
		if !proxy.Enabled {
			// A child that was forked just as the proxy stopped keeps its port for a moment.
			Retry(l.t, proxy.Start)
		}
	}
}

func (l *Link) open() {
	l.Slow(0)
	l.requests.frozen.Store(false)
	l.responses.frozen.Store(false)
	l.responses.dropping.Store(false)
}

// flow is the state of one direction of a link.
type flow struct {
	frozen, dropping       atomic.Bool
	delay, dropped, passed atomic.Int64
}

// valve is a toxic that stays in place and follows a flow. Adding and removing toxiproxy's own
// blocks while a peer does not read, and can then lose bytes from the middle of a stream.
type valve struct{ flow *flow }

func init() { toxics.Register("valve", new(valve)) }

func (*valve) GetBufferSize() int { return 16 }

func (v *valve) Pipe(stub *toxics.ToxicStub) {
	defer stub.Close()
	for chunk := range stub.Input {
		time.Sleep(time.Duration(v.flow.delay.Load()) - time.Since(chunk.Timestamp))
		waitWhile(&v.flow.frozen)
		if v.flow.dropping.Load() {
			v.flow.dropped.Add(int64(len(chunk.Data)))
			go v.discard(stub)
			waitWhile(&v.flow.dropping)
			return
		}
		v.flow.passed.Add(int64(len(chunk.Data)))
		stub.Output <- chunk
	}
	waitWhile(&v.flow.frozen)
}

func (v *valve) discard(stub *toxics.ToxicStub) {
	for chunk := range stub.Input {
		v.flow.dropped.Add(int64(len(chunk.Data)))
	}
}

func waitWhile(flag *atomic.Bool) {
	for flag.Load() {
		time.Sleep(10 * time.Millisecond)
	}
}
