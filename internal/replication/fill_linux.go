package replication

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A receive buffer for bufferedMessages fills at once, so that the server's sends merge for most of a pause.
	bufferedMessages = 320
	// smallestBuffer must exceed the 64 KiB of a loopback packet.
	smallestBuffer, largestBuffer = 128 << 10, 512 << 10
	// nearRoundTrip is the longest that such a buffer does not throttle.
	nearRoundTrip = 500 * time.Microsecond
)

// filler waits while data gathers. Its socket options only save work, so a failure to set one does not matter.
type filler struct {
	// buffer only grows, since a shrinking one drops packets.
	buffer int
}

func (f *filler) wait(conn *net.TCPConn, pause time.Duration, messageSize int) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		if size := min(max(messageSize*bufferedMessages, smallestBuffer), largestBuffer); size > f.buffer && isNear(int(fd)) {
			f.buffer = size
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, size)
		}
		// Otherwise each packet would wake Go's poller, although nobody reads.
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, largestFill)
	})
	time.Sleep(pause)
	_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1) })
}

func isNear(fd int) bool {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && time.Duration(info.Min_rtt)*time.Microsecond < nearRoundTrip
}
