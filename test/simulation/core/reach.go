package core

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
)

// reach counts how often histories have come to each thing that the simulation is meant to try.
type reach struct {
	transitions map[move]int
	steps       map[line]int
	others      map[[2]string]int
}

type move struct {
	from        checkpoint.Phase
	observation reflect.Type
	to          checkpoint.Phase
}

func newReach() *reach { return &reach{map[move]int{}, map[line]int{}, map[[2]string]int{}} }

func (r *reach) add(group, name string) { r.others[[2]string{group, name}]++ }

// addTo adds the counts to totals, under their names in the report.
func (r *reach) addTo(totals map[string]int) {
	for m, count := range r.transitions {
		from, to := cmp.Or(m.from, "new"), cmp.Or(m.to, "new")
		totals[fmt.Sprintf("transition %s, %s, %s", from, m.observation.Name(), to)] += count
		totals[fmt.Sprintf("phase %s", to)] += count
	}
	for l, count := range r.steps {
		totals["step "+l.verb.name] += count
	}
	for key, count := range r.others {
		totals[key[0]+" "+key[1]] += count
	}
}
