package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// logTakeover breaks the leader, and logs how long the next event takes to reach Kafka through one of the standbys.
// A loaded machine allows no assertion on that.
func (f *fixture) logTakeover(fault func(), standbys ...*bed.Relay) (leader *bed.Relay) {
	f.t.Helper()
	start := time.Now()
	fault()
	f.insert(1, "order-1")
	bed.Eventually(f.t, "a standby to publish", func() bool {
		for _, leader = range standbys {
			if published, _ := leader.Metric("events_published_total"); published > 0 {
				return true
			}
		}
		return false
	})
	f.t.Logf("a standby published after %s", time.Since(start).Round(time.Millisecond))
	return leader
}

func TestStandbyTakesOverFromADeadLeader(t *testing.T) {
	t.Parallel()
	f := setup(t)
	first, second, third := f.start(), f.startStandbyRelay(), f.startStandbyRelay()
	f.insert(20, orderKeys(5)...)
	f.awaitAcknowledged()
	if f.logTakeover(first.Kill, second, third) == third {
		second, third = third, second
	}
	second.WaitMetric("leader", bed.Is(1))
	f.awaitAcknowledged()
	leads, _ := third.Metric("leader")
	if published, _ := third.Metric("events_published_total"); leads != 0 || published != 0 {
		t.Errorf("the other standby has leader %v, and published %v", leads, published)
	}
	// Until it has exited, a stopping leader may publish the event itself.
	f.logTakeover(func() { second.Stop() }, third)
	f.assertDeliveredOnce()
}

func TestStandbyTakesOverFromAFrozenLeader(t *testing.T) {
	t.Parallel()
	f := setup(t)
	former, standby := f.start(), f.startStandbyRelay()
	f.insert(20, orderKeys(5)...)
	f.awaitAcknowledged()
	f.logTakeover(func() { former.Signal(syscall.SIGSTOP) }, standby)
	former.Signal(syscall.SIGCONT)
	former.WaitMode("standby")
	f.insert(5, orderKeys(5)...)
	f.assertDelivered()
}

// The former leader wakes to Kafka's confirmation of events that the new one cannot send.
func TestFormerLeaderCannotMoveTheCheckpoint(t *testing.T) {
	t.Parallel()
	f := setup(t)
	formerLink := f.kafkaLink()
	former := f.start()
	successorLink := f.kafkaLink()
	successorLink.Cut()
	successor := f.startStandbyRelay()
	f.insert(1, "order-1")
	f.assertDelivered()
	f.awaitAcknowledged()

	formerLink.Freeze()
	f.insert(5, "order-1")
	unsent := f.walPosition()
	f.db.Await("SELECT behind_since IS NOT NULL FROM outbox_relay.checkpoint")
	former.Signal(syscall.SIGSTOP)
	formerLink.Heal()
	successor.WaitMode("wal")
	former.Signal(syscall.SIGCONT)
	former.WaitMode("standby")
	former.WaitMetric("leader", bed.Is(0))
	f.assertNotPassed(unsent)

	successorLink.Heal()
	f.awaitAcknowledged()
	f.assertDelivered()
}

func TestStandbyTakesOverFromALeaderThatIsCutOff(t *testing.T) {
	t.Parallel()
	f := setup(t)
	link := f.postgresLink()
	former := f.start()
	f.config["postgres.url"] = f.db.URL()
	standby := f.startStandbyRelay()
	f.insert(20, orderKeys(5)...)
	f.awaitAcknowledged()
	f.logTakeover(link.Freeze, standby)

	// Its connections are half open: nothing tells it that they have ended.
	former.WaitMetric("leader", bed.Is(0))
	former.WaitMode("connecting")
	ready, _ := former.Get("/readyz")
	if healthy, _ := former.Get("/healthz"); ready != 503 || healthy != 200 {
		t.Errorf("cut off: /readyz %d, /healthz %d", ready, healthy)
	}
	link.Heal()
	former.WaitMode("standby")
	f.assertDeliveredOnce()
}
