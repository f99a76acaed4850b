package replication

import (
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/decode"
)

func TestACurrentStreamIsNeverPaused(t *testing.T) {
	var p pacer
	now := time.Unix(1000, 0)
	p.saw(&decode.Message{Kind: decode.Begin, Sent: now, Committed: now.Add(-time.Hour)}, true)
	p.saw(&decode.Message{Kind: decode.Begin, Sent: now, Committed: now.Add(-time.Millisecond)}, true)
	if p.read(100, readBuffer); p.pause(now) != 0 {
		t.Error("a current stream was paused")
	}
}

func TestPausesDoNotThrottleAServerWithLittleRoom(t *testing.T) {
	const bytesPerMicrosecond = 100
	for _, room := range []int{200 << 10, 1 << 20, 4 << 20} {
		var p pacer
		start := time.Unix(1000, 0)
		now, sent := start, 0
		for range 2000 {
			p.saw(&decode.Message{Kind: decode.Begin, Sent: now, Committed: start.Add(-time.Hour)}, true)
			p.read(1, readBuffer)
			pause := p.pause(now)
			// The server sends until the sockets are full, and then waits for the pause to end.
			busy := min(pause, time.Duration(room/bytesPerMicrosecond)*time.Microsecond)
			for tenth := range 11 {
				p.saw(&decode.Message{Kind: decode.Insert, Sent: now.Add(busy * time.Duration(tenth) / 10)}, true)
			}
			gathered := int(busy.Microseconds()) * bytesPerMicrosecond
			p.read(gathered, readBuffer)
			now, sent = now.Add(pause), sent+gathered
		}
		if share := float64(sent) / float64(now.Sub(start).Microseconds()*bytesPerMicrosecond); share < 2.0/3 {
			t.Errorf("with room for %d bytes the server works %.0f%% of the time", room, 100*share)
		}
	}
}
