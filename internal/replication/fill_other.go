//go:build !linux

package replication

import (
	"net"
	"time"
)

func letFill(_ *net.TCPConn, pause time.Duration) { time.Sleep(pause) }
