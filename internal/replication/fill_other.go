//go:build !linux

package replication

import (
	"net"
	"time"
)

type filler struct{}

func (filler) wait(_ *net.TCPConn, pause time.Duration, _ int) { time.Sleep(pause) }
