package delivery

import (
	"math/rand/v2"
	"sync"
	"time"
)

// dice is a seeded source of chance that is safe for concurrent use.
type dice struct {
	mu     sync.Mutex
	source *rand.Rand
}

func newDice(seed uint64) *dice { return &dice{source: rand.New(rand.NewPCG(seed, 0))} }

// fork returns dice for another goroutine, so that its throws do not change these.
func (d *dice) fork() *dice { return newDice(uint64(between(d, int64(0), 1<<62))) }

func (d *dice) oneIn(n int) bool { return between(d, 1, n) == 1 }

// between includes both ends.
func between[N int | int32 | int64 | time.Duration](d *dice, low, high N) N {
	d.mu.Lock()
	defer d.mu.Unlock()
	return low + N(d.source.Int64N(int64(high-low)+1))
}

func pick[T any](d *dice, choices ...T) T { return choices[between(d, 0, len(choices)-1)] }
