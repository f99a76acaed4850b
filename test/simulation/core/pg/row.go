package pg

import (
	"iter"
	"math/bits"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// MaxEvents is the highest id that Events can hold.
const MaxEvents = 63

// Events is a set of event ids. Ids rise in the order of the inserts, as created_at does.
type Events uint64

// Event is the set of one id.
func Event(id int) Events { return 1 << id }

func (e Events) Has(id int) bool { return e&Event(id) != 0 }

func (e Events) Count() int { return bits.OnesCount64(uint64(e)) }

// All yields the ids in rising order.
func (e Events) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := e; rest != 0; rest &= rest - 1 {
			if !yield(bits.TrailingZeros64(uint64(rest))) {
				return
			}
		}
	}
}

// Row is an outbox row. It stays in the model after it has left its table, so that a check can ask what became of it.
type Row struct {
	// ID is zero for a row that was rolled back.
	ID, Key int
	Table   uint32
	Xmin    int64
	// TxID and Seq are the tracking columns.
	TxID, Seq int64
	// Columns is the highest column number that the table had at the insert.
	Columns int16
	// Commit is where its commit record ends, or zero while there is none.
	Commit event.LSN
	// Published says whether the stream has it, and Fingerprint is the publication's at the insert.
	Published   bool
	Fingerprint string

	Deleted, Restored, HasReceipt bool
}

// Condition stands for an SQL condition on a row.
type Condition func(*Row) bool

// Rows returns the rows that meet a condition, wherever they are now, and committed or not.
func (db *Database) Rows(meets Condition) (found Events) {
	for i := range db.rows {
		if row := &db.rows[i]; row.ID != 0 && meets(row) {
			found |= Event(row.ID)
		}
	}
	return found
}

func (db *Database) Row(id int) *Row { return &db.rows[id] }

// Written returns every row that has not been rolled back.
func (db *Database) Written() Events { return db.Rows(func(*Row) bool { return true }) }

// Committed returns the rows whose commit is in the WAL.
func (db *Database) Committed() Events { return db.Rows(func(r *Row) bool { return r.Commit != 0 }) }

// Kept returns the rows that are in the table, or will be once they commit.
func (db *Database) Kept() Events {
	return db.Rows(func(r *Row) bool { return r.Table == db.Table.OID && !r.Deleted })
}

// Select returns the rows of the table that a query sees now, and that meet a condition.
func (db *Database) Select(meets Condition) Events {
	found := db.Rows(func(r *Row) bool { return r.Table == db.Table.OID && !r.Deleted && meets(r) })
	for i := range db.sessions {
		found &^= db.sessions[i].rows
	}
	return found
}
