package broker

import (
	"net"
	"slices"
	"time"
)

// socket extends its deadline while a large request or response keeps moving.
type socket struct {
	net.Conn
	moved int
}

func (s *socket) Read(b []byte) (int, error) { return s.count(s.Conn.Read(b)) }

// Write goes in pieces, since one write shows no progress until it ends.
func (s *socket) Write(b []byte) (written int, err error) {
	for piece := range slices.Chunk(b, progressBytes) {
		n, err := s.count(s.Conn.Write(piece))
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (s *socket) count(n int, err error) (int, error) {
	if s.moved += n; s.moved >= progressBytes {
		s.restartClock()
	}
	return n, err
}

func (s *socket) restartClock() {
	s.moved = 0
	// This fails only on a closed socket, which the next read or write reports.
	_ = s.SetDeadline(time.Now().Add(callTimeout))
}
