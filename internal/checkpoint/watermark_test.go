package checkpoint

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/outbox-relay/outbox-relay/internal/event"
	_ "github.com/outbox-relay/outbox-relay/internal/seeded"
)

// stream models a walsender, and remembers what a restart from any LSN would skip.
type stream struct {
	watermark *Watermark
	lsn       event.LSN
	open      bool
	// eventsBefore has, for each position between transactions, the number of events before it.
	eventsBefore      map[event.LSN]uint64
	events, confirmed uint64
	safe              event.LSN
}

func newStream() *stream {
	return &stream{watermark: NewWatermark(100), lsn: 100, safe: 100, eventsBefore: map[event.LSN]uint64{100: 0}}
}

func (s *stream) commit(step int) {
	s.lsn, s.open = s.lsn+event.LSN(step), false
	s.eventsBefore[s.lsn] = s.events
	s.watermark.Commit(s.lsn, s.events)
}

func TestWatermarkNeverPassesAnUnconfirmedEvent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newStream()
		t.Repeat(map[string]func(*rapid.T){
			"insert": func(*rapid.T) {
				if !s.open {
					s.open = true
					s.watermark.Begin()
				}
				s.events++
			},
			"commit": func(t *rapid.T) { s.commit(rapid.IntRange(1, 50).Draw(t, "step")) },
			"keepalive": func(t *rapid.T) {
				at := s.lsn + event.LSN(rapid.IntRange(0, 100).Draw(t, "offset")) - 50
				if !s.open && at > s.lsn {
					s.lsn, s.eventsBefore[at] = at, s.events
				}
				s.watermark.Keepalive(at, s.events)
			},
			"confirm": func(t *rapid.T) { s.confirmed = rapid.Uint64Range(s.confirmed, s.events).Draw(t, "confirmed") },
			"": func(t *rapid.T) {
				safe := s.watermark.Confirm(s.confirmed)
				want := s.safe
				for lsn, before := range s.eventsBefore {
					if before <= s.confirmed {
						want = max(want, lsn)
					}
				}
				if s.safe = safe; safe != want {
					t.Fatalf("got %d with %d events confirmed, want %d", safe, s.confirmed, want)
				}
			},
		})
	})
}

func TestWatermarkStaysSmallAndSafeBehindAStall(t *testing.T) {
	s := newStream()
	for range 20 * maxMarks {
		s.events++
		s.commit(1)
	}
	if got := len(s.watermark.marks); got > maxMarks {
		t.Fatalf("%d marks are queued", got)
	}
	for confirmed := range s.events {
		if safe := s.watermark.Confirm(confirmed); s.eventsBefore[safe] > confirmed {
			t.Fatalf("%d passes event %d", safe, confirmed)
		}
	}
	if safe := s.watermark.Confirm(s.events); safe != s.lsn {
		t.Fatalf("got %d once all is confirmed, want %d", safe, s.lsn)
	}
}
