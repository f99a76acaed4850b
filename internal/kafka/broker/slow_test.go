package broker

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/segmentio/kafka-go/protocol/endtxn"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/metadata"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

// These tests run in virtual time.

// slowBroker is a broker in memory. Its zero value answers at once.
type slowBroker struct {
	dialDelay time.Duration
	delays    map[protocol.ApiKey]time.Duration
	// throttles holds the throttle time of a response. The connection is muted for that long after it.
	throttles map[protocol.ApiKey]time.Duration
	// byteDelay is the time that the link takes for a byte.
	byteDelay time.Duration
}

type slowLink struct {
	net.Conn
	byteDelay time.Duration
}

func (l slowLink) Read(b []byte) (int, error) {
	n, err := l.Conn.Read(b[:min(len(b), 1024)])
	time.Sleep(time.Duration(n) * l.byteDelay)
	return n, err
}

func (l slowLink) Write(b []byte) (int, error) {
	for piece := range slices.Chunk(b, 1024) {
		time.Sleep(time.Duration(len(piece)) * l.byteDelay)
		if _, err := l.Conn.Write(piece); err != nil {
			return 0, err
		}
	}
	return len(b), nil
}

func (b slowBroker) serve(conn net.Conn) {
	for {
		version, id, _, req, err := protocol.ReadRequest(conn)
		if err != nil {
			return
		}
		time.Sleep(b.delays[req.ApiKey()])
		_ = protocol.WriteResponse(conn, version, id, b.answer(req))
		time.Sleep(b.throttles[req.ApiKey()])
	}
}

func (b slowBroker) answer(req protocol.Message) protocol.Message {
	throttle := int32(b.throttles[req.ApiKey()].Milliseconds())
	switch req := req.(type) {
	case *metadata.Request:
		return &metadata.Response{ThrottleTimeMs: throttle}
	case *produce.Request:
		return &produce.Response{ThrottleTimeMs: throttle}
	case *endtxn.Request:
		return &endtxn.Response{ThrottleTimeMs: throttle}
	case *joingroup.Request:
		return &joingroup.Response{ThrottleTimeMS: throttle, Members: []joingroup.ResponseMember{{Metadata: req.Protocols[0].Metadata}}}
	}
	res := &apiversions.Response{}
	for key, newest := range map[protocol.ApiKey]int16{
		protocol.ApiVersions: 2, protocol.Metadata: 8, protocol.Produce: 8, protocol.EndTxn: 2, protocol.JoinGroup: 5,
	} {
		res.ApiKeys = append(res.ApiKeys, apiversions.ApiKeyResponse{ApiKey: int16(key), MaxVersion: newest})
	}
	return res
}

func (b slowBroker) test(t *testing.T, body func(*testing.T, *Client)) {
	synctest.Test(t, func(t *testing.T) {
		c := NewClient(config.Kafka{Brokers: []string{"a"}})
		c.dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
			select {
			case <-time.After(b.dialDelay):
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			ours, theirs := net.Pipe()
			go b.serve(slowLink{theirs, b.byteDelay})
			return ours, nil
		}
		body(t, c)
		c.Close()
		time.Sleep(24 * time.Hour) // Lets the broker's goroutines end.
	})
}

// echo has the broker return so many bytes.
func echo(size int) protocol.Message {
	return &joingroup.Request{Protocols: []joingroup.RequestProtocol{{Metadata: make([]byte, size)}}}
}

func timeCall(t *testing.T, c *Client, addr string, req protocol.Message) (time.Duration, error) {
	started := time.Now()
	_, err := Call[protocol.Message](t.Context(), c, addr, req)
	return time.Since(started), err
}

func assertTakes(t *testing.T, c *Client, addr string, req protocol.Message, want time.Duration) {
	t.Helper()
	if took, err := timeCall(t, c, addr, req); took != want || err != nil {
		t.Errorf("%s to %q took %s (%v), want %s", req.ApiKey(), addr, took, err, want)
	}
}

func TestThrottlingHoldsBackLaterRequestsToThatBroker(t *testing.T) {
	for _, first := range []protocol.Message{&ProduceRequest{}, echo(1), &kmsgRequest{newest: 8, body: metadataRequest(nil)}} {
		slowBroker{throttles: map[protocol.ApiKey]time.Duration{first.ApiKey(): time.Minute}}.test(t, func(t *testing.T, c *Client) {
			if c.Throttled() {
				t.Error("throttled before any request")
			}
			assertTakes(t, c, "a", first, 0)
			assertTakes(t, c, "a", &endtxn.Request{}, 0)
			assertTakes(t, c, "", &metadata.Request{}, time.Minute)
			assertTakes(t, c, "b", &metadata.Request{}, 0)
			if !c.Throttled() {
				t.Errorf("not throttled after %s", first.ApiKey())
			}
			if time.Sleep(time.Minute + throttleMemory); c.Throttled() {
				t.Error("throttled for ever")
			}
		})
	}
}

func TestAnEndlessThrottleIsTestedOnANewConnection(t *testing.T) {
	slowBroker{throttles: map[protocol.ApiKey]time.Duration{protocol.Produce: time.Hour}}.test(t, func(t *testing.T, c *Client) {
		assertTakes(t, c, "a", &ProduceRequest{}, 0)
		assertTakes(t, c, "a", &ProduceRequest{}, longestThrottle)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := Call[*produce.Response](ctx, c, "a", &ProduceRequest{}); !errors.Is(err, ErrUnsent) {
			t.Errorf("a request that was given up while it waited: got %v, want ErrUnsent", err)
		}
	})
}

func TestASlowLinkThatMovesIsNotGivenUp(t *testing.T) {
	slowBroker{byteDelay: time.Second / 10_000}.test(t, func(t *testing.T, c *Client) {
		if took, err := timeCall(t, c, "a", echo(1<<20)); err != nil || took < 10*baseTimeout {
			t.Errorf("took %s: %v", took, err)
		}
	})
}

func TestASilentBrokerIsGivenUpAtTheTimeout(t *testing.T) {
	for _, req := range []protocol.Message{&ProduceRequest{}, echo(1), &kmsgRequest{newest: 8, body: metadataRequest(nil)}} {
		slowBroker{delays: map[protocol.ApiKey]time.Duration{req.ApiKey(): time.Hour}}.test(t, func(t *testing.T, c *Client) {
			if took, err := timeCall(t, c, "a", req); took != baseTimeout || !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s took %s (%v), want %s", req.ApiKey(), took, err, baseTimeout)
			}
		})
	}
}

func TestARetryGetsTheTimeThatItNeeds(t *testing.T) {
	for name, b := range map[string]slowBroker{
		"dial":      {dialDelay: 12 * time.Second},
		"handshake": {delays: map[protocol.ApiKey]time.Duration{protocol.ApiVersions: 40 * time.Second}},
		"answer":    {delays: map[protocol.ApiKey]time.Duration{protocol.JoinGroup: 50 * time.Second}},
		"crawl":     {byteDelay: time.Second / 1500},
	} {
		b.test(t, func(t *testing.T, c *Client) {
			var failed []bool
			for range 5 {
				_, err := timeCall(t, c, "a", echo(writeChunk))
				if failed = append(failed, err != nil); !errors.Is(err, ErrUnsent) {
					// The sink asks for metadata between its tries.
					_, _ = c.Metadata(t.Context(), nil, false)
				}
			}
			if want := []bool{true, true, false, false, false}; !slices.Equal(failed, want) {
				t.Errorf("%s: the tries that failed are %v, want %v", name, failed, want)
			}
		})
	}
}

func TestATimeoutShrinksOnceTheBrokerIsQuickAgain(t *testing.T) {
	s, timeout := step{"a", protocol.Produce}, baseTimeout
	for range 20 {
		timeout = s.nextTimeout(timeout, timeout, os.ErrDeadlineExceeded)
	}
	if timeout != longestAnswer {
		t.Errorf("grew to %s", timeout)
	}
	for range 5 {
		timeout = s.nextTimeout(timeout, time.Millisecond, nil)
	}
	if timeout != baseTimeout {
		t.Errorf("shrank to %s", timeout)
	}
}
