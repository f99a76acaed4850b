// Package torture injects random faults into two relays under load, then compares
// what arrived with what was committed.
package torture

import (
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

var (
	full   = flag.Bool("full", false, "run at full size, on three brokers, with the slow faults too")
	seed   = flag.Uint64("seed", 0, "the seed of the faults and the writes; 0 picks one")
	faults = flag.Int("faults", 300, "with -full, the least number of faults")
	events = flag.Int64("events", 1_000_000, "with -full, the least number of committed events")
)

// profile is a way to run the relay, with the faults that it must survive beyond the common ones.
type profile struct {
	name    string
	config  bed.Config
	faults  []fault
	tracked bool
	// inbox adds two consumers that copy the topics into a table.
	inbox bool
}

var profiles = []profile{
	{name: "plain"},
	{name: "tracked", tracked: true, faults: gapFaults, config: bed.Config{"outbox.retention": "1s", "source.wal_budget": "256MiB"}},
	{name: "poll", tracked: true, config: bed.Config{"outbox.retention": "1s", "source.mode": "poll"}},
	{name: "once-stream", config: bed.Config{"kafka.delivery": "exactly-once"}},
	{name: "once-poll", tracked: true, config: bed.Config{"kafka.delivery": "exactly-once", "source.mode": "poll"}},
	{name: "chain", inbox: true, faults: consumerFaults},
}

// size is how much a run does.
type size struct {
	faults          int
	events          int64
	eventsPerSecond float64
}

var suite = bed.NewScope()

func TestMain(m *testing.M) { suite.Exit(m.Run()) }

// sharedKafka serves the short runs, which harm it only through their links.
var sharedKafka = sync.OnceValue(func() *bed.Kafka {
	return bed.StartKafka(suite, bed.KafkaOptions{Links: 2 * len(profiles), Steady: true})
})

func TestTorture(t *testing.T) {
	for _, profile := range profiles {
		t.Run(profile.name, func(t *testing.T) {
			t.Parallel()
			seed := *seed
			if seed == 0 {
				seed = 1 + rand.Uint64N(1e9)
			}
			t.Logf("seed %d; to repeat: go test ./torture -run 'TestTorture/^%s$' -full=%t -seed=%d", seed, profile.name, *full, seed)
			torture(t, profile, seed)
		})
	}
}

func torture(t *testing.T, profile profile, seed uint64) {
	size, kinds := size{*faults, *events, 3500}, slices.Concat(commonFaults, profile.faults)
	if !*full {
		size.faults, size.events, size.eventsPerSecond = 10, 1000, 250
		kinds = slices.DeleteFunc(kinds, func(f fault) bool { return f.fullOnly })
	}
	w := newWorld(newJournal(t), profile)
	started := time.Now()
	load := startLoad(w, seed, size.eventsPerSecond)
	schedule := newSchedule(seed, kinds)
	for (schedule.injected < size.faults || load.committed.Load() < size.events) && !t.Failed() {
		schedule.playRound(w)
		w.awaitRecovery()
		load.awaitCommit()
	}
	load.stop()
	t.Logf("%s in %s", schedule, time.Since(started).Round(time.Second))
	w.judge(t)
}
