package torture

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// pastEviction outlasts the time after which a silent relay or consumer is replaced.
const pastEviction = 12 * time.Second

var commonFaults = []fault{
	{name: "relay killed", weight: 16, inject: func(b blow) bool { return b.relay.kill(b.hold) }},
	{name: "relay killed with unsent events", weight: 6, inject: killBehindStall},
	{name: "relay restarted", weight: 5, inject: func(b blow) bool { return b.relay.restart(b.hold, nil) }},
	{name: "relay frozen", weight: 8, inject: func(b blow) bool { return b.relay.freeze(b.hold) }},
	{name: "leader frozen past takeover", weight: 1, fullOnly: true, inject: freezeLeader},

	{name: "Postgres link cut", weight: 7, inject: func(b blow) bool { return b.relay.postgres.harm(b.hold, (*bed.Link).Cut) }},
	{name: "Postgres link frozen", weight: 4, inject: func(b blow) bool { return b.relay.postgres.harm(b.hold, (*bed.Link).Freeze) }},
	{name: "Postgres link slowed", weight: 4, inject: func(b blow) bool { return b.relay.postgres.harm(b.hold, slow) }},
	{name: "Postgres answers lost", weight: 4, inject: func(b blow) bool { return b.relay.postgres.harm(b.hold, (*bed.Link).DropResponses) }},
	{name: "Postgres link frozen past eviction", weight: 1, fullOnly: true, inject: func(b blow) bool {
		return b.relay.postgres.harm(pastEviction, (*bed.Link).Freeze)
	}},
	{name: "Postgres crashed", weight: 3, inject: func(b blow) bool { return b.bouncePostgres((*bed.Postgres).Crash) }},
	{name: "Postgres restarted", weight: 1, fullOnly: true, inject: func(b blow) bool { return b.bouncePostgres((*bed.Postgres).Stop) }},

	{name: "Kafka link cut", weight: 7, inject: func(b blow) bool { return b.relay.kafka.harm(b.hold, (*bed.Link).Cut) }},
	{name: "Kafka link frozen", weight: 4, inject: func(b blow) bool { return b.relay.kafka.harm(b.hold, (*bed.Link).Freeze) }},
	{name: "Kafka link slowed", weight: 4, inject: func(b blow) bool { return b.relay.kafka.harm(b.hold, slow) }},
	{name: "Kafka answers lost", weight: 7, inject: func(b blow) bool { return b.relay.kafka.harm(b.hold, (*bed.Link).DropResponses) }},
	{name: "broker crashed", weight: 2, fullOnly: true, inject: crashBroker},
	{name: "broker frozen", weight: 2, fullOnly: true, inject: freezeBroker},
	{name: "partition leaders moved", weight: 5, fullOnly: true, inject: moveLeaders},
}

var consumerFaults = []fault{
	// The group waits for a killed member until it is evicted.
	{name: "consumer killed", weight: 3, fullOnly: true, inject: func(b blow) bool { return b.consumer().kill(b.hold) }},
	{name: "consumer left and rejoined", weight: 14, inject: func(b blow) bool { return b.consumer().restart(b.hold, nil) }},
	{name: "consumer frozen", weight: 5, inject: func(b blow) bool { return b.consumer().freeze(b.hold) }},
	{name: "consumer frozen past eviction", weight: 1, fullOnly: true, inject: func(b blow) bool { return b.consumer().freeze(pastEviction) }},
	{name: "consumers' Postgres crashed", weight: 3, inject: crashInbox},
	{name: "consumers' database restored", weight: 2, fullOnly: true, alone: true, inject: restoreInbox},
}

func (b blow) consumer() *replica { return b.consumers[b.pick%2] }

// harm runs a fault on a live process that no other fault is acting on.
func (r *replica) harm(fault func()) bool {
	r.Lock()
	defer r.Unlock()
	r.checkAlive()
	fault()
	return true
}

func (r *replica) kill(down time.Duration) bool {
	return r.harm(func() {
		r.Kill()
		time.Sleep(down)
		r.launch(nil)
	})
}

func (r *replica) restart(down time.Duration, changes bed.Config) bool {
	return r.harm(func() {
		r.Stop()
		time.Sleep(down)
		r.launch(changes)
	})
}

func (r *replica) freeze(hold time.Duration) bool {
	return r.harm(func() { freeze(r.Process, hold) })
}

func freeze(process *bed.Process, hold time.Duration) {
	process.Signal(syscall.SIGSTOP)
	time.Sleep(hold)
	process.Signal(syscall.SIGCONT)
}

// killBehindStall is the test of the acknowledgement rule: the relay gets time to store a checkpoint
// while its events are stuck. Those in the link then arrive late, among its successor's.
func killBehindStall(b blow) bool {
	return b.relay.kafka.harm(b.hold, func(link *bed.Link) {
		link.Freeze()
		time.Sleep(1200 * time.Millisecond)
		b.relay.kill(0)
	})
}

// freezeLeader makes a zombie: a former leader that wakes with events in hand.
func freezeLeader(b blow) bool {
	relay := b.relays[0]
	b.relays[1].harm(func() { relay = b.relays[b.leader()] })
	return relay.freeze(pastEviction)
}

func (l *link) harm(hold time.Duration, fault func(*bed.Link)) bool {
	l.Lock()
	defer l.Unlock()
	fault(l.Link)
	time.Sleep(hold)
	l.Heal()
	return true
}

func slow(link *bed.Link) { link.Slow(100 * time.Millisecond) }

func (b blow) bouncePostgres(stop func(*bed.Postgres)) bool {
	b.postgresMu.Lock()
	defer b.postgresMu.Unlock()
	stop(b.db.Server)
	b.db.Server.Start()
	return true
}

func crashInbox(b blow) bool {
	b.inboxMu.Lock()
	defer b.inboxMu.Unlock()
	b.inbox.Server.Crash()
	b.inbox.Server.Start()
	return true
}

// harmCluster runs a fault once every replica is in sync, since Kafka promises nothing if it loses two.
func (b blow) harmCluster(fault func(*bed.Broker)) bool {
	b.clusterMu.Lock()
	defer b.clusterMu.Unlock()
	for _, broker := range b.cluster.Brokers {
		broker.WaitReady()
	}
	bed.Retry(b.t, func() error {
		topics, err := b.kafka.Admin.ListTopicsWithInternal(context.Background())
		topics.EachPartition(func(partition kadm.PartitionDetail) {
			if len(partition.ISR) < len(b.cluster.Brokers) {
				err = errors.New("a replica is out of sync")
			}
		})
		return err
	})
	fault(b.cluster.Brokers[b.pick%len(b.cluster.Brokers)])
	return true
}

// crashBroker does not wait for the broker, so the next rounds may find it still away.
func crashBroker(b blow) bool {
	return b.harmCluster(func(broker *bed.Broker) {
		broker.Kill()
		broker.Launch()
	})
}

func freezeBroker(b blow) bool {
	return b.harmCluster(func(broker *bed.Broker) { freeze(broker.Process, 2*b.hold) })
}

// moveLeaders hands every partition, the coordinators' too, to the broker after its leader.
func moveLeaders(b blow) (moved bool) {
	b.harmCluster(func(*bed.Broker) {
		ctx, admin := context.Background(), b.kafka.Admin
		topics, err := admin.ListTopicsWithInternal(ctx)
		if err != nil {
			return
		}
		var assignments kadm.AlterPartitionAssignmentsReq
		topics.EachPartition(func(p kadm.PartitionDetail) {
			next := slices.Index(p.Replicas, p.Leader) + 1
			assignments.Assign(p.Topic, p.Partition, slices.Concat(p.Replicas[next:], p.Replicas[:next]))
		})
		if _, err := admin.AlterPartitionAssignments(ctx, assignments); err != nil {
			return
		}
		elections, _ := admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, topics.TopicsSet())
		for _, election := range elections[b.topics[0]] {
			moved = moved || election.Err == nil
		}
	})
	return moved
}
