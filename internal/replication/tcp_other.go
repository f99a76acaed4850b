//go:build !linux

package replication

import (
	"net"
	"time"
)

func shortestRoundTrip(*net.TCPConn) time.Duration { return 0 }

func applyPace(_ *net.TCPConn, next pace) { time.Sleep(next.pause) }
