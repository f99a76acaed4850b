package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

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
	relay.WaitLog("read the stream: the server has sent nothing for 15s")
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(10))
	bed.Must(t, syscall.Kill(sender, syscall.SIGCONT))
	f.assertDelivered()
}

func TestPostgresRestartsAndCrashes(t *testing.T) {
	t.Parallel()
	server := bed.StartPostgres(t, nil)
	f := setupOn(t, server, sharedKafka())
	relay := f.start()
	for _, stop := range []func(){server.Stop, server.Crash} {
		f.insert(100, orderKeys(10)...)
		stop()
		relay.WaitMetric("leader", bed.Is(0))
		if status, _ := relay.Get("/healthz"); status != 200 {
			t.Errorf("/healthz gave %d in an outage", status)
		}
		server.Start()
		f.insert(5, orderKeys(10)...)
		f.assertDelivered()
	}
}

func TestTheSlotWaitsForKafka(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["kafka.buffer_size"] = "1MiB"
	link := f.kafkaLink()
	link.Cut()
	relay := f.start()
	f.insert(1, "order-1")
	committed := f.walPosition()
	f.insert(600, orderKeys(30)...)
	// Reading is paused for longer than the server would bear with silence.
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(10))
	if status, _ := relay.Get("/healthz"); status != 200 {
		t.Errorf("/healthz gave %d in an outage", status)
	}
	relay.WaitMetric("slot_lag_bytes", bed.AtLeast(1<<20))
	if bed.Value[bool](f.db, "SELECT confirmed_flush_lsn >= $2::pg_lsn FROM pg_replication_slots WHERE slot_name = $1", f.name, committed) {
		t.Error("the slot has passed an unsent event")
	}
	if strings.Contains(relay.Log(), "interrupted") {
		t.Error("the stream did not outlast the pause")
	}
	relay.Kill()
	relay = f.start()
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(10))
	link.Heal()
	f.assertDelivered()
	relay.WaitMetric("oldest_unsent_age_seconds", bed.Is(0))
}

func TestAStopDuringAnOutageEndsAndLosesNothing(t *testing.T) {
	t.Parallel()
	f := setup(t)
	link := f.kafkaLink()
	relay, impatient := f.start(), f.start()
	link.Freeze()
	f.insert(3, "order-1")
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(1))
	if code := relay.Stop(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	impatient.WaitMetric("leader", bed.Is(1))
	bed.Eventually(t, "a further signal ends the process", func() bool {
		impatient.Signal(syscall.SIGTERM)
		return !impatient.Running()
	})
	link.Heal()
	f.start()
	f.assertDelivered()
}
