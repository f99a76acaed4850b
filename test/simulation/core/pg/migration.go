package pg

import "github.com/outbox-relay/outbox-relay/internal/checkpoint"

// alter waits for the writers, as every statement in this file does, and returns its transaction's id.
func (db *Database) alter() int64 {
	db.CommitAll()
	return db.ddl()
}

// CreateTable drops the table, which takes it out of the publication, and makes an empty one of its name.
func (db *Database) CreateTable(kind Kind) {
	db.alter()
	db.Table = Table{OID: db.machine.newOID(), columns: 1, Payload: 1, toast: db.machine.newOID()}
	db.Publish(false)
	if kind != Plain {
		db.track(kind)
	}
}

func (db *Database) track(kind Kind) {
	t := &db.Table
	t.Kind, t.triggers, t.lastSeq = kind, db.machine.newOID(), firstSeq
	t.sequence = checkpoint.Sequence{OID: db.machine.newOID(), Xmin: uint32(db.ddl())}
}

// Track is init --track. It upgrades a plain table, or mends a tracked one.
func (db *Database) Track() {
	db.alter()
	guarded := db.stored.Table == db.Table.OID && db.guarded()
	switch {
	case db.Table.Kind == Plain:
		db.track(Tracked)
	case db.Table.triggersOff:
		db.SetTriggers(true)
	}
	if guarded {
		db.stored.triggers = db.Table.triggers
	}
	if db.Table.cached {
		db.AlterSequence(false)
	}
}

// SetTriggers enables or disables the triggers.
func (db *Database) SetTriggers(on bool) {
	if db.alter(); db.Table.Kind != Plain && db.Table.triggersOff == on {
		db.Table.triggersOff, db.Table.triggers = !on, db.machine.newOID()
	}
}

// AlterSequence gives the sequence a cache, or none.
func (db *Database) AlterSequence(cached bool) {
	if xid := db.alter(); db.Table.Kind != Plain {
		db.Table.sequence.Xmin, db.Table.cached = uint32(xid), cached
		db.sessions = [Sessions]transaction{}
	}
}

// RewindSequence is a setval, which the catalog does not show. It goes so far back that the sequence never catches up.
func (db *Database) RewindSequence() {
	for id := range db.Rows(func(r *Row) bool { return r.Seq != 0 }).All() {
		db.Table.lastSeq = min(db.Table.lastSeq, db.rows[id].Seq)
	}
	db.Table.lastSeq -= 8 * MaxEvents
}

// ReplacePayload drops the column and adds it again, so that it is NULL in every row.
func (db *Database) ReplacePayload() {
	db.alter()
	db.Table.columns++
	db.Table.Payload = db.Table.columns
}

// AddRegion adds that column, unless it is there.
func (db *Database) AddRegion() {
	if db.alter(); db.Table.Region == 0 {
		db.Table.columns++
		db.Table.Region = db.Table.columns
	}
}

// InsertUnlogged commits a row between SET UNLOGGED and SET LOGGED on its partition.
func (db *Database) InsertUnlogged(key, id int) {
	db.alter()
	db.Insert(0, key, id)
	db.rows[id].Published = false
	db.alter()
	db.Table.toast = db.machine.newOID()
}
