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
	// readErr ends all reading. After an error, kafka-go's decoder reads on to discard the rest of the response,
	// and would wait out the timeout a second time.
	readErr error
}

func (s *socket) Read(b []byte) (n int, err error) {
	if s.readErr == nil {
		s.restartClock()
		n, s.readErr = s.Conn.Read(b)
	}
	return n, s.readErr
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
