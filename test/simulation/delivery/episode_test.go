package delivery

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/sink/topics"
)

const (
	// stormLength is how long new faults begin, and calmLimit how long the relay may take to catch up once they have ended.
	stormLength = 3 * time.Minute
	calmLimit   = 10 * time.Minute
)

// episode is one cluster, one database and two relays, from their start until they have been judged.
type episode struct {
	settings settings
	history  *history
	ledger   *ledger
	cluster  *cluster
	network  *network
	database *database
	checker  *checker

	// exclusive is held by a fault that crashes, freezes or restores, and guards what follows.
	exclusive sync.Mutex
	relays    []*relay
	started   int
}

// runEpisode must be called in a synctest bubble.
func runEpisode(seed uint64, delivery string) *history {
	dice := newDice(seed)
	e := &episode{settings: newSettings(dice, delivery), history: newHistory(), ledger: new(ledger)}
	e.cluster = newCluster(e.history)
	defer e.cluster.Close()
	slog.SetDefault(slog.New(relayLog{e.history}))
	e.settings.kafka.Brokers = e.cluster.ListenAddrs()
	e.history.notef("settings: %+v", e.settings)
	for topic, partitions := range topicPartitions {
		e.cluster.must(e.cluster.CreateTopic(topic, partitions, nil))
	}
	ctx, end := context.WithCancel(context.Background())
	e.network = &network{ctx: ctx, cluster: e.cluster, history: e.history, dice: dice.fork(), latency: e.settings.latency}
	if e.settings.strict {
		e.network.add(risk{mishap: invalidRecord, oneIn: 1})
	}
	if e.settings.limitedRequests {
		e.network.add(risk{mishap: oversizedRequest, oneIn: 1})
	}
	e.checker = &checker{settings: e.settings, history: e.history, ledger: e.ledger, cluster: e.cluster, claims: map[*entry][]int64{}}
	e.database = newDatabase("the database", e.settings.synchronous, topics.NewMemory(e.settings.kafka, &e.checker.alarms), stored{timeline: 1})

	e.startRelays()
	e.storm(dice)
	e.awaitDelivery()
	e.crashRelays()
	end()
	e.network.connections.Wait()
	e.checker.judge(e.database.backup())
	e.history.length = time.Since(e.history.began)
	e.history.events = len(e.ledger.all())
	return e.history
}

func (e *episode) writer(d *dice) writer {
	return writer{settings: e.settings, dice: d, ledger: e.ledger, history: e.history, database: e.database}
}

func (e *episode) newRelay(db *database) *relay {
	e.started++
	return e.startRelay(fmt.Sprintf("relay %d", e.started), db)
}

func (e *episode) startRelays() { e.relays = []*relay{e.newRelay(e.database), e.newRelay(e.database)} }

func (e *episode) crashRelays() {
	for _, r := range e.relays {
		r.kill()
	}
	for _, r := range e.relays {
		r.crash()
	}
}

// storm commits events while faults begin and overlap, and returns once the last has ended.
func (e *episode) storm(d *dice) {
	ctx, cancel := context.WithTimeout(context.Background(), stormLength)
	defer cancel()
	var running sync.WaitGroup
	writer := e.writer(d.fork())
	running.Go(func() { writer.run(ctx) })
	// With a few kinds of fault in each episode, those meet each other often.
	var chosen []fault
	for range between(d, 2, 12) {
		chosen = append(chosen, pick(d, faults...))
	}
	for sleep(ctx, between(d, 0, 12*time.Second)) == nil {
		fault, strike := pick(d, chosen...), strike{e, d.fork()}
		running.Go(func() { strike.run(fault) })
	}
	running.Wait()
	e.history.notef("the faults have ended")
}

// awaitDelivery checks liveness.
func (e *episode) awaitDelivery() {
	for calm := time.Now(); ; time.Sleep(time.Second) {
		var owed *entry
		e.database.with(func() { owed = e.checker.outstanding(e.database.stored) })
		if e.history.caughtUp = time.Since(calm); owed == nil {
			return
		}
		if e.history.caughtUp > calmLimit {
			e.history.violatef("stalled: event %v is still owed %v after the last fault", owed, calmLimit)
			return
		}
	}
}
