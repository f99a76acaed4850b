package bed

import (
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
)

// Ports come from below Linux's ephemeral range, so that no outgoing connection
// takes a server's port while it restarts.
const firstPort, portCount = 12000, 20000

// FreeAddr returns a loopback host:port that is reserved until t ends, against other beds too.
func FreeAddr(t T) string {
	t.Helper()
	for range 1000 {
		port := firstPort + rand.IntN(portCount)
		// An abstract socket is a machine-wide lock that dies with its process.
		lock, err := net.Listen("unix", fmt.Sprint("@outbox-relay-port-", port))
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = lock.Close() })
		if canBind(port) {
			return fmt.Sprint("127.0.0.1:", port)
		}
	}
	t.Fatalf("found no free port from %d up", firstPort)
	return ""
}

// canBind does not listen: a child forked just then would keep the port busy for a moment.
func canBind(port int) bool {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(fd) }()
	return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}
