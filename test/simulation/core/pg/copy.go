package pg

import "slices"

// Restart is a crash and its recovery. Postgres writes a slot's position to disk only now and then, so that may go back.
func (db *Database) Restart() {
	for session := range Sessions {
		db.Rollback(session)
		db.sessions[session].cached = 0
	}
	db.lastEnded, db.Slot.Holder, db.Slot.Confirmed = db.lastXID, 0, db.Slot.onDisk
}

// Copy is a copy of the disk, or a standby that follows no further.
func (db *Database) Copy() *Database {
	copied := *db
	copied.wal, copied.rows, copied.Parked = slices.Clone(db.wal), slices.Clone(db.rows), slices.Clone(db.Parked)
	copied.Restart()
	return &copied
}

// Promote starts a new timeline. A synchronised slot has followed the primary's as far as this server has the WAL.
func (db *Database) Promote(primary *Database, synchronised bool) {
	db.Timeline = int32(db.machine.newOID()) + 1
	switch theirs := primary.Slot; {
	case !synchronised, !theirs.Exists:
		db.Slot = Slot{}
	case theirs.id == db.Slot.id && theirs.Confirmed <= db.Flushed:
		db.Slot.Confirmed, db.Slot.onDisk = theirs.Confirmed, theirs.Confirmed
	}
}

// Clone is CREATE DATABASE ... TEMPLATE. The original keeps the slot.
func (db *Database) Clone() {
	db.CommitAll()
	db.OID, db.Slot.Holder, db.Slot.Foreign, db.Slot.Strangers = db.machine.newOID(), 0, db.Slot.Exists, db.Slot.Exists
	db.ddl()
}

// RestoreDump moves the data to a new database, in a cluster whose transaction ids are so many ahead of this one's, or behind.
func (db *Database) RestoreDump(ahead int64, sameSystem bool) {
	db.Restart()
	former := db.Table.OID
	if !sameSystem {
		db.SystemID = int64(db.machine.newOID())
	}
	db.OID, db.Timeline, db.lastXID = db.machine.newOID(), 1, max(db.lastXID+ahead, 3)
	db.wal, db.Inserted, db.Slot = nil, 1000, Slot{}
	xid, t := db.ddl(), &db.Table
	if t.OID, t.toast = db.machine.newOID(), db.machine.newOID(); t.Kind != Plain {
		t.triggers, t.sequence.OID, t.sequence.Xmin = db.machine.newOID(), db.machine.newOID(), uint32(xid)
	}
	// The checkpoint row and the publication name the table, so they get its new OID.
	if db.stored.Table == former {
		db.stored.Table = t.OID
	}
	if published := db.publication.table == former; db.publication.oid != 0 {
		db.DropPublication()
		db.EnsurePublication()
		db.Publish(published)
	}
	for id := range db.Written().All() {
		row := &db.rows[id]
		row.Xmin, row.Commit, row.Published, row.Restored = xid, db.Flushed, false, true
		if row.Table == former {
			row.Table = t.OID
		}
	}
}
