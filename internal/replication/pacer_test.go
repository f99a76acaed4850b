package replication

import (
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/decode"
)

func TestACurrentStreamIsNeverPaused(t *testing.T) {
	var p pacer
	now := time.Unix(1000, 0)
	p.saw(&decode.Message{Kind: decode.Begin, Sent: now, Committed: now.Add(-time.Hour)}, 21, true)
	p.saw(&decode.Message{Kind: decode.Begin, Sent: now, Committed: now.Add(-time.Millisecond)}, 21, true)
	if p.read(100, readBuffer); p.pause(now) != 0 {
		t.Error("a current stream was paused")
	}
}

// server sends a backlog at a steady speed whenever the sockets on the way have room.
type server struct {
	room, rowSize int
	// decoding is a silence before each hundredth row.
	decoding time.Duration
}

// drain returns the share of the time in which the server worked, and the bytes that a pause gathered on average.
func (s server) drain() (share float64, perPause int) {
	const pauses, nanosecondsPerByte = 2000, 5
	var p pacer
	start := time.Unix(1000, 0)
	now, clock, rows, worked := start, start, 0, time.Duration(0)
	for range pauses {
		p.saw(&decode.Message{Kind: decode.Begin, Sent: clock, Committed: start.Add(-time.Hour)}, 21, true)
		p.read(21, readBuffer)
		now = now.Add(p.pause(now))
		gathered := 0
		// The reader gets at least one row, even if it has to wait for that.
		for gathered == 0 || gathered < s.room && clock.Before(now) {
			work := time.Duration(s.rowSize * nanosecondsPerByte)
			if rows%100 == 0 {
				work += s.decoding
			}
			clock, worked, gathered, rows = clock.Add(work), worked+work, gathered+s.rowSize, rows+1
			p.saw(&decode.Message{Kind: decode.Insert, Sent: clock}, s.rowSize, true)
		}
		p.read(gathered, readBuffer)
		if clock.Before(now) {
			clock = now
		}
		now = clock
	}
	return float64(worked) / float64(now.Sub(start)), rows * s.rowSize / pauses
}

func TestAServerWithAQueueIsNotPaused(t *testing.T) {
	var p pacer
	start := time.Unix(1000, 0)
	pauseAfter := func(sent, transit time.Duration) time.Duration {
		p.saw(&decode.Message{Kind: decode.Begin, Sent: start.Add(sent), Committed: start.Add(-time.Hour)}, 21, true)
		p.read(21, readBuffer)
		return p.pause(start.Add(sent + transit))
	}
	const link = 25 * time.Millisecond
	if pauseAfter(0, link) == 0 || pauseAfter(10*time.Millisecond, link) == 0 {
		t.Error("a long link alone stopped the pauses")
	}
	if pause := pauseAfter(20*time.Millisecond, 3*link); pause != 0 {
		t.Errorf("got a pause of %s after a message that had stood in a queue", pause)
	}
}

func TestPausesDoNotThrottleAServerWithLittleRoom(t *testing.T) {
	for _, room := range []int{200 << 10, 1 << 20, 4 << 20} {
		if share, _ := (server{room: room, rowSize: 1000}).drain(); share < 2.0/3 {
			t.Errorf("with room for %d bytes the server works %.0f%% of the time", room, 100*share)
		}
	}
}

func TestPausesGatherRowsOfAnySizeAndHoldNoneUp(t *testing.T) {
	for _, rowSize := range []int{400, 8 << 10, 1 << 20} {
		share, perPause := server{room: 4 << 20, rowSize: rowSize, decoding: 2 * time.Millisecond}.drain()
		if share < 0.95 || perPause < 512<<10 {
			t.Errorf("rows of %d bytes: the server works %.0f%% of the time, and a pause gathers %d bytes", rowSize, 100*share, perPause)
		}
	}
}
