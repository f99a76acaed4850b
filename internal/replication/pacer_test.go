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

func TestOnlySmallRowsArePaused(t *testing.T) {
	now := time.Unix(1000, 0)
	for size, paused := range map[int]bool{300: true, 8 << 10: false} {
		var p pacer
		p.saw(&decode.Message{Kind: decode.Begin, Sent: now, Committed: now.Add(-time.Hour)}, true)
		for range 10 {
			p.saw(&decode.Message{Kind: decode.Insert, Sent: now}, true)
			p.read(size, readBuffer)
		}
		if pause := p.pause(now); (pause > 0) != paused {
			t.Errorf("rows of %d bytes: got a pause of %s", size, pause)
		}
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
			gathered := int(busy.Microseconds()) * bytesPerMicrosecond
			for row := 0; row <= gathered; row += 1000 {
				p.saw(&decode.Message{Kind: decode.Insert, Sent: now.Add(time.Duration(row/bytesPerMicrosecond) * time.Microsecond)}, true)
			}
			p.read(gathered, readBuffer)
			now, sent = now.Add(pause), sent+gathered
		}
		if share := float64(sent) / float64(now.Sub(start).Microseconds()*bytesPerMicrosecond); share < 2.0/3 {
			t.Errorf("with room for %d bytes the server works %.0f%% of the time", room, 100*share)
		}
	}
}
