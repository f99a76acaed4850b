package e2e

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestFastShutdownWithKafkaDownAndABacklog(t *testing.T) {
	t.Parallel()
	server := bed.StartPostgres(t, nil)
	f := setupOn(t, server, sharedKafka())
	f.config["kafka.buffer_size"] = "1MiB"
	link := f.kafkaLink()
	link.Cut()
	relay := f.start()
	f.insert(700, orderKeys(30)...)
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(3))

	start := time.Now()
	server.Stop()
	t.Logf("Postgres shut down in %s", time.Since(start).Round(time.Millisecond))
	server.Start()
	link.Heal()
	f.assertDelivered()
}

// Only the stream goes silent here, while the session that holds the lock answers.
func TestASilentStreamIsNoticed(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	relay := f.start()
	sender := bed.Value[int](f.db, "SELECT active_pid FROM pg_replication_slots")
	bed.Must(t, syscall.Kill(sender, syscall.SIGSTOP))
	defer func() { _ = syscall.Kill(sender, syscall.SIGCONT) }()
	f.insert(5, "order-1")
	relay.WaitLog("the server has sent nothing on the stream")
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(10))
	bed.Must(t, syscall.Kill(sender, syscall.SIGCONT))
	f.assertDelivered()
}

// addStandby copies the fixture's server, and lists the copy first in the relay's URL.
func (f *fixture) addStandby(settings bed.Settings) *bed.DB {
	f.t.Helper()
	standby := f.db.Server.StartStandby("standby", settings)
	f.config["postgres.url"] = f.db.URLVia(standby.Addr + "," + f.db.Server.Addr)
	return standby.Open(f.t, f.db.Name)
}

// failOver crashes the primary once the standby has all of its WAL, and promotes that after the relay has tried it.
func (f *fixture) failOver(relay *bed.Relay, standby *bed.DB) {
	f.t.Helper()
	standby.Await("SELECT pg_last_wal_replay_lsn() >= $1::pg_lsn", f.walPosition())
	f.db.Server.Crash()
	relay.WaitMetric("mode", bed.Is(1), `mode="connecting"`)
	standby.Server.Promote()
	f.db = standby
}

func TestPromotionWithASynchronisedSlotLosesNothing(t *testing.T) {
	t.Parallel()
	primary := bed.StartPostgres(t, nil)
	f := setupOn(t, primary, sharedKafka())
	if bed.Value[int](f.db, "SELECT current_setting('server_version_num')::int") < 170000 {
		t.Skip("slots are synchronised from Postgres 17 on")
	}
	standby := f.addStandby(bed.Settings{"sync_replication_slots": "on"})
	primary.Configure(bed.Settings{"synchronized_standby_slots": "standby"})
	primary.Reload()
	link := f.kafkaLink()
	relay := f.start()
	f.db.Await("SELECT failover FROM pg_replication_slots WHERE slot_name = $1", f.name)
	// The copy becomes usable only once the slot has moved on.
	bed.Eventually(t, "the standby to have the slot", func() bool {
		f.insert(1, "order-1", "order-2")
		f.db.Exec("SELECT pg_log_standby_snapshot()")
		return bed.Value[bool](standby, "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE synced AND NOT temporary)")
	})
	f.assertDelivered()

	link.Cut()
	f.insert(50, "order-1", "order-2")
	// From here on, only the slot knows these events.
	f.db.Exec("DELETE FROM outbox")
	f.db.Await("SELECT behind_since IS NOT NULL FROM outbox_relay.checkpoint")
	f.failOver(relay, standby)
	f.insert(5, "order-1", "order-2")
	link.Heal()
	f.assertDelivered()
	f.awaitAcknowledged()
	if strings.Contains(relay.Log(), "gap") {
		t.Errorf("the relay saw a gap:\n%s", relay.Log())
	}
}

func TestPromotionWithoutTheSlotIsAGap(t *testing.T) {
	t.Parallel()
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	standby, link := f.addStandby(nil), f.kafkaLink()
	link.Cut()
	relay := f.start()
	f.insert(1, "order-1", "order-2")
	f.failOver(relay, standby)
	link.Heal()
	relay.WaitLog("level=ERROR", "did not survive a failover", "recover")
	relay.WaitMetric("mode", bed.Is(1), `mode="stopped"`, `reason="gap"`)
	f.mustRun("recover", "--backfill")
	f.insert(5, "order-1", "order-2")
	f.assertDelivered()
}

func TestRelayIsNeverASynchronousStandby(t *testing.T) {
	t.Parallel()
	server := bed.StartPostgres(t, nil)
	f := setupOn(t, server, sharedKafka())
	// The URL's own name must not get the relay past the check.
	f.config["postgres.url"] = f.db.URL() + "&application_name=replica_1"
	relay := f.start()
	f.db.Await("SELECT application_name = 'outbox-relay' FROM pg_stat_replication")

	server.Configure(bed.Settings{"synchronous_standby_names": "*"})
	server.Reload()
	if result := relay.Result(); result.Code != 2 || !strings.Contains(result.Stderr, "list the real standbys by name") {
		t.Errorf("a streaming relay ended with %+v", result)
	}
	f.db.Await("SELECT count(*) = 0 FROM pg_stat_replication")

	const named = `ANY 1 (replica_1, "Outbox-Relay")`
	server.Configure(bed.Settings{"synchronous_standby_names": named})
	server.Reload()
	f.db.Await("SELECT current_setting('synchronous_standby_names') = $1", named)
	f.expectExit(2, []string{"run"}, "synchronous_standby_names", "matches the relay")
}

// startPgBouncer returns the URL of the fixture's database through a pooler.
func (f *fixture) startPgBouncer(mode string) string {
	f.t.Helper()
	addr, dir := bed.FreeAddr(f.t), bed.TempDir(f.t)
	_, port, _ := net.SplitHostPort(addr)
	_, serverPort, _ := net.SplitHostPort(f.db.Server.Addr)
	file := bed.WriteFile(f.t, "pgbouncer.ini", fmt.Sprintf(`[databases]
%s = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir = %s
auth_type = any
pool_mode = %s
`, f.db.Name, serverPort, port, dir, mode))
	for _, path := range []string{dir, file, filepath.Dir(file)} {
		bed.GiveAway(f.t, path)
	}
	bed.Start(f.t, "pgbouncer", bed.Unprivileged(f.t, exec.Command(bed.Service(f.t, "pgbouncer"), file))).WaitLog("process up")
	return f.db.URLVia(addr)
}

func TestTransactionPoolerIsRefused(t *testing.T) {
	t.Parallel()
	f := setup(t)
	pooled := f.startPgBouncer("transaction")
	f.config["postgres.url"] = pooled
	// The later starts find server sessions in the pool.
	for range 3 {
		f.expectExit(2, []string{"run"}, "pooler in transaction mode", "session pool")
	}
	f.expectExit(2, []string{"init"}, "pooler in transaction mode")
	// Each open transaction gets another of the pool's server sessions.
	for range 3 {
		conn, err := pgconn.Connect(t.Context(), pooled)
		bed.Must(t, err)
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
		results, err := conn.Exec(t.Context(), "BEGIN; SHOW row_security").ReadAll()
		bed.Must(t, err)
		if string(results[1].Rows[0][0]) != "on" {
			t.Fatal("the relay left its settings in a session that the application shares")
		}
	}
}

func TestSessionPoolerIsAccepted(t *testing.T) {
	t.Parallel()
	f := setup(t)
	// PgBouncer passes the stream on only from 1.23. Behind an older one, a tracked table is polled.
	f.track()
	f.config["postgres.url"] = f.startPgBouncer("session")
	leader, standby := f.start(), f.startStandbyRelay()
	f.insert(5, "order-1", "order-2")
	f.assertDelivered()
	f.logTakeover(leader.Kill, standby)
	f.assertDelivered()
}
