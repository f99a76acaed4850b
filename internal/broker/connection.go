package broker

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

const (
	clientID    = "outbox-relay"
	dialTimeout = 5 * time.Second
	// A call has callTimeout to finish, and that long again whenever it has moved progressBytes.
	callTimeout   = 15 * time.Second
	progressBytes = 1 << 20
)

// connection serves one call at a time.
type connection struct {
	socket   *socket
	wire     *protocol.Conn
	producer producer
	offered  map[protocol.ApiKey]versions
	requests int32     // numbers the requests of kmsg
	lastUsed time.Time // zero until a request has been answered
	expires  time.Time // zero unless the broker limits the login
}

func dial(ctx context.Context, cfg config.Kafka, addr string) (*connection, error) {
	tcp, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	conn := &connection{socket: &socket{Conn: tcp}}
	if err := conn.guard(ctx, func() error { return conn.open(ctx, cfg, addr) }); err != nil {
		conn.close()
		return nil, err
	}
	return conn, nil
}

func (c *connection) open(ctx context.Context, cfg config.Kafka, addr string) error {
	stream, err := secure(ctx, c.socket, cfg.TLS, addr)
	if err != nil {
		return explainTLS(err)
	}
	c.wire = protocol.NewConn(stream, clientID)
	if err := c.negotiateVersions(); err != nil {
		// TLS 1.3 reports a refused client certificate only after the handshake.
		return explainTLS(err)
	}
	c.expires, err = logIn(ctx, c.wire, cfg)
	return err
}

func (c *connection) negotiateVersions() error {
	const correlationID = 0
	if err := protocol.WriteRequest(c.wire, 0, correlationID, clientID, &apiversions.Request{}); err != nil {
		return err
	}
	// The decoder allocates whatever lengths it reads, so it must not see another protocol's bytes.
	start, err := c.wire.Peek(8)
	switch {
	case len(start) > 0 && start[0] == tlsAlert:
		return errors.New("the broker expects TLS: set kafka.tls.enabled")
	case err != nil:
		return err
	case start[0] != 0 || binary.BigEndian.Uint32(start[4:]) != correlationID:
		return errors.New("what answers there is not a Kafka broker: check kafka.brokers")
	}
	_, message, err := protocol.ReadResponse(c.wire, protocol.ApiVersions, 0)
	if err != nil {
		return err
	}
	res := message.(*apiversions.Response)
	chosen := make(map[protocol.ApiKey]int16, len(res.ApiKeys))
	c.offered = make(map[protocol.ApiKey]versions, len(res.ApiKeys))
	for _, offered := range res.ApiKeys {
		key := protocol.ApiKey(offered.ApiKey)
		c.offered[key] = versions{offered.MinVersion, offered.MaxVersion}
		chosen[key] = key.SelectVersion(offered.MinVersion, offered.MaxVersion)
	}
	c.wire.SetVersions(chosen)
	c.producer.version = min(chosen[protocol.Produce], newestProduce)
	return Code(res.ErrorCode)
}

func (c *connection) roundTrip(ctx context.Context, req protocol.Message) (res protocol.Message, err error) {
	err = c.guard(ctx, func() error {
		switch req := req.(type) {
		case *ProduceRequest:
			res, err = c.producer.roundTrip(c.wire, req)
		case *kmsgRequest:
			c.requests++
			res, err = req.roundTrip(c.wire, c.offered[req.ApiKey()], clientID, c.requests)
		default:
			res, err = c.wire.RoundTrip(req)
		}
		return err
	})
	if err == nil {
		c.lastUsed = time.Now()
	}
	return res, err
}

// guard runs an exchange under the timeout, and breaks it off if ctx ends. After an error the connection is unusable.
func (c *connection) guard(ctx context.Context, exchange func() error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	c.socket.restartClock()
	stop := context.AfterFunc(ctx, c.close)
	err := exchange()
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}

// explain names the likely cause when a broker hangs up on the first request, as it does when it wants a login.
func (c *connection) explain(cfg config.Kafka, err error) error {
	if hungUp(err) && c.lastUsed.IsZero() && !wantsLogin(cfg.SASL) {
		return fmt.Errorf("%w (if the broker requires a login, set kafka.sasl)", err)
	}
	return err
}

func (c *connection) retireIfStale() bool {
	stale := time.Since(c.lastUsed) > idleLimit || !c.expires.IsZero() && time.Until(c.expires) <= 0
	if stale {
		c.close()
	}
	return stale
}

// close skips TLS's farewell, which can block on a frozen peer.
func (c *connection) close() { _ = c.socket.Close() }

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
