package replication

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/decode"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

const (
	// The server makes one send call per row, and those are most of its work. They are cheaper while nobody
	// waits for them, so a reader that is behind anyway lets the socket fill between reads.
	behindAfter = 250 * time.Millisecond
	longestFill = 20 * time.Millisecond
	// fillTarget is what a pause should gather. Much more would stall the server on a full socket.
	fillTarget = readBuffer
)

// ErrFinished ends a stream that was told to finish.
var ErrFinished = errors.New("the stream has finished")

// socket paces the reads of a stream, and notices silence.
type socket struct {
	conn      net.Conn
	idle      func()
	release   func() bool
	finishing atomic.Bool

	// The rest belongs to the reading goroutine.
	inTransaction, behind bool
	// drained is set when a read has emptied the socket; gathered counts the bytes since the last pause.
	drained  bool
	gathered int
	pausedAt time.Time
}

func newSocket(ctx context.Context, conn net.Conn, idle func()) *socket {
	s := &socket{conn: conn, idle: idle}
	s.release = context.AfterFunc(ctx, s.hangUp)
	return s
}

func (s *socket) saw(message *decode.Message) {
	switch message.Kind {
	case decode.Begin:
		s.inTransaction, s.behind = true, message.Sent.Sub(message.Committed) > behindAfter
	case decode.Commit:
		s.inTransaction = false
	case decode.Keepalive:
		s.behind = s.behind && s.inTransaction
	default:
	}
}

func (s *socket) Read(buffer []byte) (int, error) {
	s.idle()
	if s.behind && s.drained {
		s.pause()
	}
	deadline := time.Now().Add(postgres.SilenceLimit)
	for {
		if err := s.conn.SetReadDeadline(deadline); err != nil {
			return 0, fmt.Errorf("read the stream: %w", err)
		}
		if s.finished() {
			return 0, ErrFinished
		}
		count, err := s.conn.Read(buffer)
		s.drained, s.gathered = count < len(buffer), s.gathered+count
		switch {
		case count > 0 || err == nil:
			return count, nil
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return 0, fmt.Errorf("read the stream: %w", err)
		case !time.Now().Before(deadline):
			return 0, fmt.Errorf("the server has sent nothing on the stream for %s", postgres.SilenceLimit)
		}
	}
}

// pause waits for as long as the server, at its recent rate, takes to send fillTarget.
func (s *socket) pause() {
	now := time.Now()
	fill := min(now.Sub(s.pausedAt), time.Second) * fillTarget / time.Duration(s.gathered+1)
	s.pausedAt, s.gathered = now, 0
	time.Sleep(min(fill, longestFill))
}

func (s *socket) finish() {
	s.finishing.Store(true)
	// This interrupts a read. It fails only on a closed socket, which that read reports.
	_ = s.conn.SetReadDeadline(time.Now())
}

func (s *socket) finished() bool { return !s.inTransaction && s.finishing.Load() }

func (s *socket) close() {
	s.release()
	s.hangUp()
}

// hangUp skips TLS's farewell, which can block on a frozen server.
func (s *socket) hangUp() {
	conn := s.conn
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	_ = conn.Close()
}
