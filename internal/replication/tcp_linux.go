package replication

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// shortestRoundTrip is zero if it is not known.
func shortestRoundTrip(conn *net.TCPConn) (shortest time.Duration) {
	control(conn, func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			shortest = time.Duration(info.Min_rtt) * time.Microsecond
		}
	})
	return shortest
}

// applyPace sets the socket's options and pauses. The options only save work, so a failure to set one does not matter.
func applyPace(conn *net.TCPConn, next pace) {
	set := func(level, option, value int) {
		if value > 0 {
			control(conn, func(fd int) { _ = unix.SetsockoptInt(fd, level, option, value) })
		}
	}
	set(unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP, next.window)
	set(unix.SOL_SOCKET, unix.SO_RCVBUF, next.buffer)
	if next.pause > 0 {
		// Otherwise each packet would wake Go's poller, although nobody reads.
		set(unix.SOL_SOCKET, unix.SO_RCVLOWAT, largestFill)
		time.Sleep(next.pause)
		set(unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1)
	}
}

func control(conn *net.TCPConn, use func(fd int)) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}
