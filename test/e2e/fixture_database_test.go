package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// awaitSnapshot waits until the relay's stored snapshot sees every committed row.
func (f *fixture) awaitSnapshot() {
	f.t.Helper()
	f.db.Await(`SELECT snapshot IS NOT NULL AND NOT EXISTS (SELECT FROM outbox WHERE NOT pg_visible_in_snapshot(txid::text::xid8, snapshot))
		FROM outbox_relay.checkpoint WHERE name = $1`, f.config["name"])
}

func (f *fixture) awaitRowsLeft(count int) {
	f.t.Helper()
	f.db.Await("SELECT count(*) = $1 FROM outbox", count)
}

func (f *fixture) assertHolds(condition string, args ...any) {
	f.t.Helper()
	if !bed.Value[bool](f.db, "SELECT "+condition, args...) {
		f.t.Fatalf("does not hold: %s", condition)
	}
}

func (f *fixture) assertSQLRefused(sql, why string) {
	f.t.Helper()
	if err := f.db.Try(sql); err == nil || !strings.Contains(err.Error(), why) {
		f.t.Fatalf("%s: got %v, want %q", sql, err, why)
	}
}

// burnWAL writes and closes segments of 16 MiB that hold no event.
func (f *fixture) burnWAL(segments int) {
	f.t.Helper()
	for range segments {
		f.db.Exec("SELECT pg_logical_emit_message(true, 'filler', 'x')")
		f.db.Exec("SELECT pg_switch_wal()")
	}
}

// awaitAcknowledged waits until the slot has passed everything committed so far.
func (f *fixture) awaitAcknowledged() {
	f.t.Helper()
	f.db.AwaitAcknowledged(f.name)
}

func (f *fixture) walPosition() string {
	f.t.Helper()
	return bed.Value[string](f.db, "SELECT pg_current_wal_flush_lsn()::text")
}

// assertNotPassed checks that neither the checkpoint nor the slot has reached a position.
func (f *fixture) assertNotPassed(position string) {
	f.t.Helper()
	if bed.Value[bool](f.db, `SELECT greatest(lsn, confirmed_flush_lsn) >= $1::pg_lsn
		FROM outbox_relay.checkpoint JOIN pg_replication_slots ON slot_name = name`, position) {
		f.t.Fatal("the checkpoint or the slot has passed an event that is neither confirmed nor parked")
	}
}

func (f *fixture) awaitSlotFree() {
	f.t.Helper()
	f.db.Await("SELECT NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND active)", f.name)
}

func (f *fixture) awaitParked(count int) {
	f.t.Helper()
	f.db.Await("SELECT count(*) = $1 FROM outbox_relay.parked", count)
}

func (f *fixture) awaitStoredMode(mode string) {
	f.t.Helper()
	f.db.Await("SELECT mode = $1 FROM outbox_relay.checkpoint", mode)
}

// dropSlot drops the relay's slot as soon as nothing reads it.
func (f *fixture) dropSlot() {
	f.t.Helper()
	bed.Retry(f.t, func() error { return f.db.Try("SELECT pg_drop_replication_slot($1)", f.name) })
}

// postgresIsAtLeast compares the server's major version.
func (f *fixture) postgresIsAtLeast(major int) bool {
	f.t.Helper()
	return bed.Value[int](f.db, "SELECT current_setting('server_version_num')::int") >= major*10000
}

// restoreInto dumps the fixture's database into another cluster, and points the fixture there.
func (f *fixture) restoreInto(server *bed.Postgres) {
	f.t.Helper()
	dump := bed.Output(f.t, exec.Command(filepath.Join(server.Bin, "pg_dump"), f.db.URL()))
	f.db = server.NewDatabase(f.t)
	f.db.Script(dump)
	f.config["postgres.url"] = f.db.URL()
}
