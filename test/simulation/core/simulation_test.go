package core

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	full      = flag.Bool("full", false, "run a million histories, from a random seed unless one is given")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first history; those of the others count up from it")
	histories = flag.Uint64("histories", 0, "how many histories to run")
)

const quickHistories, fullHistories = 1000, 1_000_000

func TestHistories(t *testing.T) {
	first, count := max(*firstSeed, 1), uint64(quickHistories)
	if *full {
		if count = fullHistories; *firstSeed == 0 {
			first = rand.Uint64N(1 << 40)
		}
	}
	if *histories != 0 {
		count = *histories
	}
	// Little is live, so by default most of the time would go to collecting garbage.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	started := time.Now()
	reached, failedSeed := explore(first, count)
	if failedSeed != 0 {
		t.Fatal(describeFailure(t, failedSeed))
	}
	t.Logf("%d histories from seed %d, %.0f a second", count, first, float64(count)/time.Since(started).Seconds())
	for _, name := range slices.Sorted(maps.Keys(reached)) {
		t.Logf("%11d  %s", reached[name], name)
	}
	if *histories == 0 {
		checkReach(t, reached)
	}
}

// explore plays histories on all cores until one fails. It returns what they have reached, and that one's seed.
func explore(first, count uint64) (reached map[string]int, failedSeed uint64) {
	var taken, failed atomic.Uint64
	var workers sync.WaitGroup
	reaches := make([]*reach, runtime.GOMAXPROCS(0))
	for i := range reaches {
		reaches[i] = newReach()
		workers.Go(func() {
			for n := taken.Add(1); n <= count && failed.Load() == 0; n = taken.Add(1) {
				if seed := first + n - 1; generate(seed).play(reaches[i]) != "" {
					failed.Store(seed)
				}
			}
		})
	}
	workers.Wait()
	reached = map[string]int{}
	for _, r := range reaches {
		r.addTo(reached)
	}
	return reached, failed.Load()
}

func describeFailure(t *testing.T, seed uint64) string {
	h := generate(seed)
	h, broken := shrink(h, h.play(newReach()))
	scenario := fmt.Sprintf("# Seed %d: %s\n%s", seed, broken, h)
	path := filepath.Join(os.TempDir(), fmt.Sprintf("outbox-relay-%d.scenario", seed))
	if err := os.WriteFile(path, []byte(scenario), 0o600); err != nil {
		t.Error(err)
	}
	return fmt.Sprintf("seed %d: %s\nTo keep it as a test, move %s to testdata:\n\n%s", seed, broken, path, scenario)
}

// checkReach fails for each verb, and each line of testdata/reach.txt, that no history has reached.
// A quick run is let off the lines that are marked as rare.
func checkReach(t *testing.T, reached map[string]int) {
	text, err := os.ReadFile("testdata/reach.txt")
	if err != nil {
		t.Fatal(err)
	}
	var expected []string
	for _, v := range verbs {
		expected = append(expected, "step "+v.name)
	}
	for name := range strings.Lines(string(text)) {
		if name, rare := strings.CutSuffix(strings.TrimSpace(name), " (rare)"); name != "" && name[0] != '#' && (*full || !rare) {
			expected = append(expected, name)
		}
	}
	for _, name := range expected {
		if reached[name] == 0 {
			t.Errorf("never reached: %s", name)
		}
	}
}

func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.scenario")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no scenario: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".scenario"), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			h, err := parse(string(text))
			if err != nil {
				t.Fatal(err)
			}
			if broken := h.play(newReach()); broken != "" {
				t.Fatal(broken)
			}
		})
	}
}

func TestASeedFixesItsHistory(t *testing.T) {
	for seed := range uint64(20) {
		written, err := parse(generate(seed).String())
		if err != nil {
			t.Fatal(err)
		}
		drawn, read := newReach(), newReach()
		generate(seed).play(drawn)
		if written.play(read); !maps.Equal(drawn.transitions, read.transitions) {
			t.Errorf("seed %d takes other transitions once it is written down and read again", seed)
		}
	}
}
