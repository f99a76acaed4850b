package pg

import (
	"slices"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
)

// Kind is a kind of outbox table. A partitioned one is tracked too, and has a partition for each key.
type Kind int

const (
	Plain Kind = iota
	Tracked
	Partitioned
)

const (
	firstSeq = 10_000
)

// Table is the outbox table's part of the catalog.
type Table struct {
	OID  uint32
	Kind Kind
	// triggers is the version of the triggers' catalog rows, and zero on a plain table.
	triggers    uint32
	triggersOff bool

	sequence checkpoint.Sequence
	cached   bool
	// columns is the highest column number. Payload is that column's, and Region that of one which a migration may add.
	columns, Payload, Region int16
	toast                    uint32

	lastSeq int64
}

// Same reports whether the two have the same definition. As in Postgres, that does not show triggers which were off for a while.
func (t Table) Same(other Table) bool {
	t.lastSeq, t.triggers = other.lastSeq, other.triggers
	return t == other
}

// Guards reports whether the triggers are on.
func (t Table) Guards() bool { return t.Kind != Plain && !t.triggersOff }

// Broken reports whether a part of the tracking is missing.
func (t Table) Broken() bool { return t.triggersOff || t.cached }

// Insert writes a row in the session's transaction. It does nothing while another has the key, as writers of one key take turns.
func (db *Database) Insert(session, key, id int) bool {
	tx, t := &db.sessions[session], &db.Table
	sameKey := db.Rows(func(r *Row) bool { return r.Key == key }) &^ tx.rows
	if tx.logged || slices.ContainsFunc(db.sessions[:], func(other transaction) bool { return other.rows&sameKey != 0 }) {
		return false
	}
	db.Begin(session)
	db.Inserted += recordSize
	row := Row{
		ID: id, Key: key, Table: t.OID, Xmin: tx.xid, Columns: t.columns, HasReceipt: t.Kind == Partitioned && t.Guards(),
		Published: db.Published(), Fingerprint: db.Fingerprint(),
	}
	if t.Kind != Plain {
		row.TxID, row.Seq = tx.xid, db.nextSeq(tx)
	}
	db.rows = append(append(db.rows, make([]Row, id-len(db.rows))...), row)
	tx.rows, tx.unreadable = tx.rows|Event(id), tx.unreadable || db.publication.oid == 0
	return true
}

func (db *Database) nextSeq(tx *transaction) int64 {
	t := &db.Table
	if !t.cached {
		t.lastSeq++
		return t.lastSeq
	}
	if tx.cached == 0 {
		tx.cached, t.lastSeq = t.lastSeq, t.lastSeq+MaxEvents
	}
	tx.cached++
	return tx.cached
}

// Deletable returns the rows that a query sees and that the triggers let go.
func (db *Database) Deletable() Events {
	s := &db.stored
	sent := func(r *Row) bool {
		return s.Table == r.Table && s.SystemID == db.SystemID && s.Backfill == "" && r.Seq <= s.HighSeq && s.Snapshot.Sees(r.TxID)
	}
	return db.Select(func(r *Row) bool { return !db.Table.Guards() || sent(r) })
}

// Delete deletes those of the rows that it can, and returns them.
func (db *Database) Delete(rows Events) Events {
	rows &= db.Deletable()
	db.remove(rows)
	return rows
}

// DropPartition fires no trigger. An empty partition takes its place.
func (db *Database) DropPartition(key int) {
	db.CommitAll()
	db.remove(db.Select(func(r *Row) bool { return r.Key == key }))
}

func (db *Database) remove(rows Events) {
	for id := range rows.All() {
		db.rows[id].Deleted = true
	}
	db.Write(0)
}
