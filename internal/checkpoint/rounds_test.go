package checkpoint

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// server models Postgres a second at a time. Each store is a transaction too.
type server struct {
	rounds  Rounds
	reading Reading
	events  uint64
	stored  Store
	// confirmed is the last snapshot that was stored.
	confirmed Snapshot
}

func newServer() *server {
	return &server{reading: Reading{At: time.Unix(1000, 0), Snapshot: Snapshot{Xmax: 100}, Inserted: 500, Flushed: 500}}
}

func (s *server) commit() {
	s.reading.Snapshot.Xmax++
	s.reading.Inserted += 100
	s.reading.Flushed = s.reading.Inserted
}

func (s *server) tick(safe event.LSN) (stored bool) {
	s.reading.At = s.reading.At.Add(time.Second)
	store, due := s.rounds.Next(s.reading, safe, s.events, false)
	if due {
		s.stored = store
		if store.Confirmed != nil {
			s.confirmed = store.Confirmed.Snapshot
		}
		s.reading.OwnWrites++
		s.commit()
	}
	return due
}

func TestRoundsConfirmOnlyWhatIsReachedAndThenFallSilent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newServer()
		var safe, lastCommit event.LSN
		var lastTxID int64
		t.Repeat(map[string]func(*rapid.T){
			"commit": func(t *rapid.T) {
				lastTxID = s.reading.Snapshot.Xmax
				s.commit()
				lastCommit, s.events = s.reading.Flushed, s.events+rapid.Uint64Range(0, 1).Draw(t, "events")
			},
			"write without a commit": func(*rapid.T) { s.reading.Inserted += 24 },
			"tick": func(t *rapid.T) {
				safe = event.LSN(rapid.Uint64Range(uint64(safe), uint64(s.reading.Flushed)).Draw(t, "safe"))
				if s.tick(safe) && s.stored.Confirmed != nil && s.stored.Confirmed.Inserted > s.stored.LSN {
					t.Fatalf("confirmed a snapshot taken at %d with the stream at %d", s.stored.Confirmed.Inserted, s.stored.LSN)
				}
			},
		})
		for range 12 {
			s.tick(s.reading.Flushed)
		}
		if s.stored.LSN < lastCommit || !s.confirmed.Sees(lastTxID) {
			t.Fatalf("after 12 quiet seconds, stored %d and %s; the last commit is %d at %d", s.stored.LSN, s.confirmed, lastTxID, lastCommit)
		}
		for range 60 {
			if s.tick(s.reading.Flushed) {
				t.Fatal("the relay's own writes keep it writing")
			}
		}
	})
}

func TestRoundsLetGoOfWALThatNoTransactionWrote(t *testing.T) {
	s := newServer()
	for range 12 {
		s.tick(s.reading.Flushed)
	}
	s.reading.Inserted += quietWAL
	s.reading.Flushed = s.reading.Inserted
	if !s.tick(s.reading.Flushed) {
		t.Fatal("nothing was stored")
	}
}
