package checkpoint

import (
	"cmp"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// server models Postgres a second at a time. Each store is a transaction too.
type server struct {
	schedule Schedule
	sample   WALSample
	events   uint64
	stored   Streamed
	// confirmed is the last snapshot that was stored.
	confirmed Snapshot
}

func newServer() *server {
	return &server{sample: WALSample{At: time.Unix(1000, 0), Frontier: Frontier{Snapshot: Snapshot{Xmax: 100}}, Inserted: 500, Flushed: 500}}
}

func (s *server) commit() {
	s.sample.Snapshot.Xmax++
	s.sample.Inserted += 100
	s.sample.Flushed = s.sample.Inserted
}

func (s *server) tick(safe event.LSN) (stored bool) {
	s.sample.At = s.sample.At.Add(time.Second)
	store, due := s.schedule.Next(s.sample, safe, s.events, false)
	if due {
		s.stored = store
		if !store.Frontier.Snapshot.IsZero() {
			s.confirmed = store.Frontier.Snapshot
		}
		s.sample.OwnWrites++
		s.commit()
	}
	return due
}

func TestScheduleConfirmsOnlyWhatIsReachedAndThenFallsSilent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newServer()
		var safe, lastCommit event.LSN
		var lastTxID int64
		// takenAt has the WAL position of the first sample with each snapshot.
		takenAt := map[int64]event.LSN{}
		t.Repeat(map[string]func(*rapid.T){
			"commit": func(t *rapid.T) {
				lastTxID = s.sample.Snapshot.Xmax
				s.commit()
				lastCommit, s.events = s.sample.Flushed, s.events+rapid.Uint64Range(0, 1).Draw(t, "events")
			},
			"write without a commit": func(*rapid.T) { s.sample.Inserted += 24 },
			"tick": func(t *rapid.T) {
				takenAt[s.sample.Snapshot.Xmax] = cmp.Or(takenAt[s.sample.Snapshot.Xmax], s.sample.Inserted)
				safe = event.LSN(rapid.Uint64Range(uint64(safe), uint64(s.sample.Flushed)).Draw(t, "safe"))
				if s.tick(safe) && takenAt[s.confirmed.Xmax] > s.stored.LSN {
					t.Fatalf("confirmed a snapshot taken at %d with the stream at %d", takenAt[s.confirmed.Xmax], s.stored.LSN)
				}
			},
		})
		for range 12 {
			s.tick(s.sample.Flushed)
		}
		if s.stored.LSN < lastCommit || !s.confirmed.Sees(lastTxID) {
			t.Fatalf("after 12 quiet seconds, stored %d and %s; the last commit is %d at %d", s.stored.LSN, s.confirmed, lastTxID, lastCommit)
		}
		for range 60 {
			if s.tick(s.sample.Flushed) {
				t.Fatal("the relay's own writes keep it writing")
			}
		}
	})
}

func TestScheduleLetsGoOfWALThatNoTransactionWrote(t *testing.T) {
	s := newServer()
	for range 12 {
		s.tick(s.sample.Flushed)
	}
	s.sample.Inserted += quietWAL
	s.sample.Flushed = s.sample.Inserted
	if !s.tick(s.sample.Flushed) {
		t.Fatal("nothing was stored")
	}
}
