package replication

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// nearBuffer fills at once, so that the server's sends merge for most of a pause. It would throttle a link
	// whose round trip takes more than nearRoundTrip, and must exceed the 64 KiB of a loopback packet.
	nearBuffer    = 128 << 10
	nearRoundTrip = 500 * time.Microsecond
)

// letFill waits while data gathers. The socket options only save work, so a failure to set one does not matter.
func letFill(conn *net.TCPConn, pause time.Duration) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil && time.Duration(info.Min_rtt)*time.Microsecond < nearRoundTrip {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, nearBuffer)
		}
		// Otherwise each packet would wake Go's poller, although nobody reads.
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, largestFill)
	})
	time.Sleep(pause)
	_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1) })
}
