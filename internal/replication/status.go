package replication

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/outbox-relay/outbox-relay/internal/decode"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

const (
	statusInterval = time.Second
	// mostUnread is how many status updates may wait for a busy walsender. Hours of them would fill the socket.
	mostUnread = 256
)

// Acknowledge lets the slot forget all up to lsn, which must be stored already.
// It asks for a reply, so that a live server is never silent for long.
func (s *Stream) Acknowledge(lsn event.LSN) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.acknowledged = max(s.acknowledged, lsn)
	status := []byte{'r'}
	// Written, flushed and applied are all the same: a position that is merely received is never reported.
	for range 3 {
		status = binary.BigEndian.AppendUint64(status, uint64(s.acknowledged))
	}
	status = binary.BigEndian.AppendUint64(status, uint64(decode.Micros(time.Now())))
	return s.send(&pgproto3.CopyData{Data: append(status, 1)})
}

// KeepAlive repeats the last acknowledgement until ctx ends, so that the server bears with paused reading.
func (s *Stream) KeepAlive(ctx context.Context) error {
	unread := 0
	return retry.Every(ctx, statusInterval, func() error {
		if !s.socket.watchdog.Silent() {
			unread = 0
		}
		if unread++; unread > mostUnread {
			return nil
		}
		return s.Acknowledge(0)
	})
}

func (s *Stream) send(message pgproto3.FrontendMessage) error {
	frame, err := message.Encode(nil)
	if err == nil {
		err = s.conn.SetWriteDeadline(time.Now().Add(postgres.SilenceLimit))
	}
	if err == nil {
		_, err = s.conn.Write(frame)
	}
	if err != nil {
		return fmt.Errorf("write to the replication connection: %w", err)
	}
	return nil
}

// Finish has Receive stop at the end of the transaction under way.
func (s *Stream) Finish() { s.socket.finish() }

// SignOff waits briefly for the server to take the last acknowledgement and free the slot. Receive must have returned.
func (s *Stream) SignOff() {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.send(&pgproto3.Terminate{}) == nil && s.socket.SetReadDeadline(time.Now().Add(time.Second)) == nil {
		_, _ = io.Copy(io.Discard, s.socket.Conn)
	}
}

// Close drops the connection at once, without TLS's farewell, which can block on a frozen server.
func (s *Stream) Close() {
	s.socket.release()
	_ = s.socket.Close()
}
