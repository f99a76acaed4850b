package broker

import (
	"net"
	"slices"
	"time"
)

// writeChunk is how much is written under one deadline, since a write shows no progress until it ends.
const writeChunk = 64 << 10

// socket fails once nothing has moved for its timeout. A request or response that keeps moving may take any time.
type socket struct {
	net.Conn
	timeout time.Duration
}

func (s *socket) Read(b []byte) (int, error) {
	s.restartClock()
	return s.Conn.Read(b)
}

func (s *socket) Write(b []byte) (written int, err error) {
	for piece := range slices.Chunk(b, writeChunk) {
		s.restartClock()
		n, err := s.Conn.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (s *socket) restartClock() {
	// This fails only on a closed socket, which the read or write reports.
	_ = s.SetDeadline(time.Now().Add(s.timeout))
}
