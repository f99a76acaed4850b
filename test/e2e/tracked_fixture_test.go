package e2e

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// pollingPostgres allows no logical replication, so a transaction left open on it holds up no test's new slot.
var pollingPostgres = sync.OnceValue(func() *bed.Postgres {
	return bed.StartPostgres(suite, bed.Settings{"wal_level": "replica", "max_connections": "300"})
})

// setupTracked makes a fixture with the table that init makes.
func setupTracked(t *testing.T, postgres *bed.Postgres) *fixture {
	t.Helper()
	f := setupOn(t, postgres, sharedKafka())
	f.track()
	return f
}

// setupPolling makes a fixture in mode poll, whose table is still plain.
func setupPolling(t *testing.T) *fixture {
	t.Helper()
	f := setupOn(t, pollingPostgres(), sharedKafka())
	f.config["source.mode"] = "poll"
	return f
}

// startStreaming starts a relay on a tracked table, and waits until it has gone from polling to the stream.
func (f *fixture) startStreaming() *bed.Relay {
	f.t.Helper()
	relay := f.start()
	awaitStreaming(relay)
	return relay
}

func awaitStreaming(relay *bed.Relay) { relay.WaitMetric("mode", bed.Is(1), `mode="wal"`) }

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

// assertExits runs a command that must fail with the code, and say why.
func (f *fixture) assertExits(code int, why string, args ...string) bed.Result {
	f.t.Helper()
	result := f.run(args...)
	if result.Code != code || !strings.Contains(result.Stderr, why) {
		f.t.Fatalf("%v: got exit code %d and %q, want %d and %q", args, result.Code, result.Stderr, code, why)
	}
	return result
}

// psqlScript runs SQL as a DBA would run a file.
func psqlScript(t *testing.T, db *bed.DB, script string) {
	t.Helper()
	psql := exec.Command(filepath.Join(db.Server.Bin, "psql"), "--no-psqlrc", "--set", "ON_ERROR_STOP=1", db.URL())
	psql.Stdin = strings.NewReader(script)
	bed.Output(t, psql)
}

// writeSteadily commits events for the keys, one writer a key, until the returned function is called.
func (f *fixture) writeSteadily(keys ...string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var writers sync.WaitGroup
	for _, key := range keys {
		writers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				f.insert(2, key)
			}
		})
	}
	stop = func() {
		cancel()
		writers.Wait()
	}
	f.t.Cleanup(stop)
	return stop
}

// burnWAL writes and closes segments of 16 MiB that hold no event.
func (f *fixture) burnWAL(segments int) {
	f.t.Helper()
	for range segments {
		f.db.Exec("SELECT pg_logical_emit_message(true, 'filler', 'x')")
		f.db.Exec("SELECT pg_switch_wal()")
	}
}
