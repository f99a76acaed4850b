package broker

import (
	"net"
	"testing"
	"time"
)

// deadlineCounter notes the most bytes that were written under one deadline.
type deadlineCounter struct {
	net.Conn
	written, most int
}

func (c *deadlineCounter) Write(b []byte) (int, error) {
	c.written += len(b)
	c.most = max(c.most, c.written)
	return len(b), nil
}

func (c *deadlineCounter) SetDeadline(time.Time) error {
	c.written = 0
	return nil
}

func TestALargeWriteGetsMoreTimeAsItMoves(t *testing.T) {
	const size = 10*progressBytes + 1
	conn := &deadlineCounter{}
	written, err := (&socket{Conn: conn}).Write(make([]byte, size))
	if written != size || err != nil || conn.most > progressBytes {
		t.Errorf("wrote %d of %d bytes (%v), up to %d of them under one deadline", written, size, err, conn.most)
	}
}
