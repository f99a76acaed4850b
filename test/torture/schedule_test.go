package torture

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
)

// fault is one kind of harm.
type fault struct {
	name string
	// weight is how many cards it has in the deck.
	weight int
	// fullOnly keeps it out of short runs, as it takes long or needs a cluster of its own.
	fullOnly bool
	// alone makes it wait until the rest of its round is over.
	alone bool
	// inject does the harm and ends it. It reports false if there was nothing to harm, and then does not count.
	inject func(blow) bool
}

// blow is one use of a fault.
type blow struct {
	*world
	// relay is the one aimed at, and other its peer.
	relay, other *replica
	hold         time.Duration
	// pick is for any further choice.
	pick int
}

// schedule deals faults from a shuffled deck, so that a full run meets every kind.
// The seed fixes the faults and their timing, though not where the processes are when they strike.
type schedule struct {
	random      *rand.Rand
	cards, deck []fault

	mu               sync.Mutex
	rounds, injected int
	byName           map[string]int
}

func newSchedule(seed uint64, kinds []fault) *schedule {
	s := &schedule{random: rand.New(rand.NewPCG(seed, 0)), byName: map[string]int{}}
	for _, kind := range kinds {
		s.cards = append(s.cards, slices.Repeat([]fault{kind}, kind.weight)...)
	}
	return s
}

func (s *schedule) draw() fault {
	if len(s.deck) == 0 {
		s.deck = slices.Clone(s.cards)
		s.random.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
	}
	card := s.deck[0]
	s.deck = s.deck[1:]
	return card
}

// playRound injects a few faults that overlap, or strike during each other's recovery, and waits for them to end.
func (s *schedule) playRound(w *world) {
	var round sync.WaitGroup
	var afterwards []func()
	leader := w.leader()
	for range 2 + s.random.IntN(7) {
		fault, delay, target := s.draw(), s.upTo(2*time.Second), leader
		if s.random.IntN(3) == 0 {
			target = 1 - leader
		}
		b := blow{world: w, relay: w.relays[target], other: w.relays[1-target], hold: s.upTo(800 * time.Millisecond), pick: s.random.IntN(1 << 20)}
		strike := func() {
			time.Sleep(delay)
			w.t.Logf("begin: %s (%s)", fault.name, b.relay.name)
			struck := fault.inject(b)
			w.t.Logf("end:   %s (%s), struck: %t", fault.name, b.relay.name, struck)
			if struck {
				s.count(fault)
			}
		}
		if fault.alone {
			afterwards = append(afterwards, strike)
		} else {
			round.Go(strike)
		}
	}
	round.Wait()
	for _, strike := range afterwards {
		strike()
	}
	s.rounds++
}

func (s *schedule) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(limit)))
}

func (s *schedule) count(fault fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.injected++
	s.byName[fault.name]++
}

func (s *schedule) String() string {
	var kinds []string
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		kinds = append(kinds, fmt.Sprint(s.byName[name], " ", name))
	}
	return fmt.Sprintf("%d faults (%s) and %d full recoveries", s.injected, strings.Join(kinds, ", "), s.rounds)
}
