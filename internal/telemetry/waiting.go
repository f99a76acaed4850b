package telemetry

import (
	"maps"
	"slices"
	"strings"
)

// Obstacle names a part of the relay that can be held up.
type Obstacle string

// The parts that report what they are waiting for.
const (
	OnKafka   Obstacle = "kafka"
	OnParking Obstacle = "parking"
	OnSession Obstacle = "session"
	OnSlot    Obstacle = "slot"
	OnStandby Obstacle = "standby"
	OnStream  Obstacle = "stream"
	OnTable   Obstacle = "table"
)

// SetWaiting takes words that complete "waiting for", or none once that part moves again. They must hold no secret or payload.
func (s *State) SetWaiting(on Obstacle, what string) {
	s.change(func() {
		if what == "" {
			delete(s.waiting, on)
		} else {
			s.waiting[on] = what
		}
	})
}

// Waiting says all that the relay is waiting for, or is empty.
func (s *State) Waiting() string {
	var all []string
	s.change(func() { all = slices.Sorted(maps.Values(s.waiting)) })
	return strings.Join(all, "; and for ")
}
