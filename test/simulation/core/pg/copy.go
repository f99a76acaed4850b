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

// Upgrade is pg_upgrade. The new cluster has the OIDs and the transaction ids of the old one, and no slot.
func (db *Database) Upgrade() {
	db.SystemID, db.Timeline = int64(db.machine.newOID()), 1
	db.rebuild(db.Table.OID, db.Table.sequence.OID)
}

// Target is a database that a dump is restored into.
type Target struct {
	// Ahead is how far its transaction ids are ahead of the original's.
	Ahead                      int64
	SameSystemID, SameDatabase bool
}

// RestoreDump moves the data to a server that has no slot.
func (db *Database) RestoreDump(into Target) {
	db.Restart()
	if !into.SameSystemID {
		db.SystemID = int64(db.machine.newOID())
	}
	if !into.SameDatabase {
		db.OID = db.machine.newOID()
	}
	db.Timeline, db.lastXID, db.Inserted = 1, max(db.lastXID+into.Ahead, 3), 1000
	db.rebuild(db.machine.newOID(), db.machine.newOID())
}

// rebuild makes the catalog anew, with these OIDs.
func (db *Database) rebuild(table, sequence uint32) {
	db.Restart()
	db.wal, db.Slot = nil, Slot{}
	xid, t, former := db.ddl(), &db.Table, db.Table.OID
	if t.OID, t.toast = table, db.machine.newOID(); t.Kind != Plain {
		t.triggers, t.sequence.OID, t.sequence.Xmin = db.machine.newOID(), sequence, uint32(xid)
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
