package broker

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

func listen(t *testing.T, serve func(net.Conn)) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				serve(conn)
				_ = conn.Close()
			}()
		}
	}()
	return listener.Addr().String()
}

// answerMetadata plays a broker that hangs up after so many Metadata requests.
func answerMetadata(conn net.Conn, requests int) {
	for range 1 + requests {
		version, id, _, req, err := protocol.ReadRequest(conn)
		if err != nil {
			return
		}
		var res protocol.Message = &metadata.Response{ClusterID: "fake"}
		if req.ApiKey() == protocol.ApiVersions {
			res = &apiversions.Response{ApiKeys: []apiversions.ApiKeyResponse{{ApiKey: int16(protocol.Metadata), MaxVersion: 8}}}
		}
		_ = protocol.WriteResponse(conn, version, id, res)
	}
}

func frozen(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

func client(t *testing.T, addrs ...string) *Client {
	c := NewClient(config.Kafka{Brokers: addrs})
	t.Cleanup(c.Close)
	return c
}

func TestAnyBrokerPassesOverFrozenAndDeadOnes(t *testing.T) {
	var frozenCalls, connections atomic.Int32
	c := client(t,
		listen(t, func(conn net.Conn) { frozenCalls.Add(1); frozen(conn) }),
		listen(t, func(net.Conn) {}),
		listen(t, func(conn net.Conn) { connections.Add(1); answerMetadata(conn, 3) }))
	for range 6 {
		if cluster, err := c.Metadata(t.Context(), nil, false); err != nil || cluster.ID != "fake" {
			t.Fatalf("got %+v, %v", cluster, err)
		}
	}
	if frozenCalls.Load() != 1 || connections.Load() != 2 {
		t.Errorf("%d connections to the frozen broker and %d to the live one, want 1 and 2", frozenCalls.Load(), connections.Load())
	}
}

func TestCancellingInterruptsACall(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	addr := listen(t, func(conn net.Conn) {
		answerMetadata(conn, 0)
		_, _, _, _, _ = protocol.ReadRequest(conn)
		cancel()
		frozen(conn)
	})
	if _, err := Call[*metadata.Response](ctx, client(t), addr, &metadata.Request{}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the cancellation", err)
	}
}

func TestAnotherProtocolIsNamed(t *testing.T) {
	for greeting, want := range map[string]string{
		"HTTP/1.1 400 Bad Request\r\n\r\n": "not a Kafka broker",
		"\x15\x03\x03\x00\x02\x02\x50":     "kafka.tls.enabled",
	} {
		addr := listen(t, func(conn net.Conn) {
			_, _, _, _, _ = protocol.ReadRequest(conn)
			_, _ = io.WriteString(conn, greeting)
		})
		if _, err := client(t, addr).Metadata(t.Context(), nil, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", greeting, err, want)
		}
	}
}
