package checkpoint

import (
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

const (
	// quietInterval spaces the stores that only let go of other tables' WAL.
	quietInterval = 5 * time.Second
	// quietWAL is how much WAL is worth a store although no transaction wrote it, as with vacuum.
	quietWAL = 1 << 20
)

// Reading is one look at the server. The snapshot is taken first, so all that it sees committed before WAL.
type Reading struct {
	At       time.Time
	Snapshot Snapshot
	// HighSeq is at least the seq of every row that the snapshot sees.
	HighSeq int64
	// Inserted is where the next WAL record will go; Flushed is how far the stream can come without another commit.
	Inserted, Flushed event.LSN
	// OwnWrites counts the relay's own transactions so far.
	OwnWrites int64
}

func (r Reading) foreignTransactions() int64 { return r.Snapshot.Ended() - r.OwnWrites }

// Rounds confirms snapshots while streaming, and paces the stores. A round opens with a reading that shows someone
// else's transaction, and closes once the stored LSN has reached it. The relay's own writes open none,
// so on an idle server it writes nothing.
type Rounds struct {
	// open is oldest first: the round that has waited longest, then the latest.
	open []Reading
	// foreign is the count of foreign transactions at the last opening.
	foreign int64

	storedAt     time.Time
	storedLSN    event.LSN
	storedEvents uint64
}

// Store is a checkpoint to write.
type Store struct {
	LSN event.LSN
	// Confirmed is the reading whose snapshot is now confirmed, if there is one.
	Confirmed *Reading
}

// Next takes a reading, the safe LSN and the number of confirmed events, and says whether to store now.
// The caller must then store, or abandon the Rounds. The last store before a stop is always due.
func (r *Rounds) Next(now Reading, safe event.LSN, events uint64, last bool) (Store, bool) {
	if foreign := now.foreignTransactions(); foreign != r.foreign {
		r.foreign = foreign
		r.open = append(r.open[:min(len(r.open), 1)], now)
	}
	reached := 0
	for reached < len(r.open) && r.open[reached].Inserted <= safe {
		reached++
	}
	// WAL that no commit has flushed never reaches the stream. The store's own commit flushes it.
	stuck := len(r.open) > 0 && r.open[0].Inserted > now.Flushed
	rested := now.At.Sub(r.storedAt) >= quietInterval
	flowing := events != r.storedEvents && safe != r.storedLSN
	if !last && !flowing && (!rested || reached == 0 && !stuck && safe < r.storedLSN+quietWAL) {
		return Store{}, false
	}
	store := Store{LSN: safe}
	if reached > 0 {
		confirmed := r.open[reached-1]
		store.Confirmed, r.open = &confirmed, r.open[reached:]
	}
	r.storedAt, r.storedLSN, r.storedEvents = now.At, safe, events
	return store, true
}
