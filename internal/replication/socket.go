package replication

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox-relay/outbox-relay/internal/decode"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// socketBuffer saves system calls under TLS, which reads one record at a time. Larger reads bypass it.
const socketBuffer = 128 << 10

// ErrFinished ends a stream that was told to finish.
var ErrFinished = errors.New("the stream has finished")

// socket is a replication connection beneath TLS. Once it streams, it paces the reads and has the watchdog guard them.
type socket struct {
	net.Conn
	finishing atomic.Bool
	release   func() bool
	watchdog  *postgres.Watchdog

	// The rest belongs to the reading goroutine. buffered is nil until the stream starts.
	buffered      *bufio.Reader
	idle          func()
	inTransaction bool
	pacer         pacer
}

func dialSocket(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &socket{Conn: conn}, nil
	}
}

// startSocket finds the socket under a connection that dialSocket made, and has it stream until ctx ends.
func startSocket(ctx context.Context, conn net.Conn, watchdog *postgres.Watchdog, idle func()) *socket {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	s := conn.(*socket)
	s.watchdog = watchdog
	s.buffered, s.idle = bufio.NewReaderSize(readFunc(s.receive), socketBuffer), idle
	if tcp, ok := s.Conn.(*net.TCPConn); ok {
		s.pacer.roundTrip = shortestRoundTrip(tcp)
	}
	s.release = context.AfterFunc(ctx, func() { _ = s.Close() })
	return s
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(buffer []byte) (int, error) { return f(buffer) }

func (s *socket) Read(buffer []byte) (int, error) {
	if s.buffered == nil {
		return s.Conn.Read(buffer)
	}
	return s.buffered.Read(buffer)
}

func (s *socket) saw(message *decode.Message, size int) {
	if message.Kind == decode.Begin || message.Kind == decode.Commit {
		s.inTransaction = message.Kind == decode.Begin
	}
	s.pacer.saw(message, size, s.inTransaction)
}

func (s *socket) receive(buffer []byte) (int, error) {
	s.idle()
	if tcp, ok := s.Conn.(*net.TCPConn); ok {
		applyPace(tcp, s.pacer.next(time.Now()))
	}
	count, err := s.watchdog.Guard(s.readOrFinish, buffer)
	switch {
	case err == nil:
		s.pacer.read(count, len(buffer))
		return count, nil
	case errors.Is(err, ErrFinished):
		return 0, err
	default:
		return 0, fmt.Errorf("read the stream: %w", err)
	}
}

func (s *socket) readOrFinish(buffer []byte) (int, error) {
	for !s.finished() {
		count, err := s.Conn.Read(buffer)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return count, err
		}
		// Only finish sets a deadline, and a transaction under way is read to its end.
		if err := s.SetReadDeadline(time.Time{}); err != nil {
			return 0, err
		}
	}
	return 0, ErrFinished
}

func (s *socket) finish() {
	s.finishing.Store(true)
	// This interrupts a read. It fails only on a closed socket, which that read reports.
	_ = s.SetReadDeadline(time.Now())
}

func (s *socket) finished() bool { return !s.inTransaction && s.finishing.Load() }
