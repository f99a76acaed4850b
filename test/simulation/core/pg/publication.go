package pg

import "strconv"

// publication is zero while there is none.
type publication struct {
	oid uint32
	// table is the one that it lists, or zero.
	table       uint32
	fingerprint string
}

// Fingerprint changes with every change of the publication, even one that undoes another.
func (db *Database) Fingerprint() string { return db.publication.fingerprint }

// EnsurePublication makes or mends the publication, and returns its fingerprint.
func (db *Database) EnsurePublication() string {
	if db.publication.oid == 0 {
		db.publication.oid = db.machine.newOID()
	}
	if db.publication.table != db.Table.OID {
		db.Publish(true)
	}
	return db.Fingerprint()
}

// Publish adds the table to the publication, or drops it from that. Neither waits for writers.
func (db *Database) Publish(listed bool) {
	if db.publication.table = 0; listed && db.publication.oid != 0 {
		db.publication.table = db.Table.OID
	}
	db.AlterPublication()
}

// AlterPublication is a change that leaves no row out, such as OWNER TO.
func (db *Database) AlterPublication() {
	if db.ddl(); db.publication.oid != 0 {
		db.publication.fingerprint = strconv.Itoa(int(db.publication.oid)) + " " + strconv.Itoa(int(db.machine.newOID()))
	}
}

func (db *Database) DropPublication() {
	db.ddl()
	db.publication = publication{}
}

// Published reports whether the publication lists the table.
func (db *Database) Published() bool { return db.publication.table == db.Table.OID }
