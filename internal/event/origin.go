package event

import (
	"fmt"
	"time"
)

// LSN is a position in Postgres's write-ahead log. Zero is no position.
type LSN uint64

func (l LSN) String() string { return fmt.Sprintf("%X/%X", uint32(l>>32), uint32(l)) }

// Origin says where and when an event left the database.
type Origin struct {
	// Committed is when its transaction committed or, for a row read from the table, when the row was created.
	Committed time.Time
	Position  Position
}

// Position orders the events of one generation of the checkpoint, so that exactly-once delivery can resume among them.
// The zero Position belongs to an event that cannot be found again.
type Position struct {
	Generation int64 `json:"generation"`
	// Timeline is that of a streamed event. LSNs are used again on a new one.
	Timeline int32 `json:"timeline"`
	// Commit is the commit LSN of a streamed event's transaction, and zero for a scanned one.
	Commit LSN `json:"commit"`
	// Ordinal is a streamed event's number in its transaction, from 1, or a scanned row's seq.
	Ordinal int64 `json:"ordinal"`
	// Sent is when the server sent a streamed event's transaction, in Unix microseconds. A server that is put back to
	// a disk snapshot uses LSNs again on the same timeline, but its new commits come later than this.
	Sent int64 `json:"sent"`
}

// Covers reports whether an event comes no later than p in the same history.
func (p Position) Covers(origin Origin) bool {
	other := origin.Position
	if p.Generation == 0 || p.Generation != other.Generation || p.Timeline != other.Timeline {
		return false
	}
	if other.Commit != 0 && origin.Committed.UnixMicro() > p.Sent {
		return false
	}
	return other.Commit < p.Commit || other.Commit == p.Commit && other.Ordinal <= p.Ordinal
}
