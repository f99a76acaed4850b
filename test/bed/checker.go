package bed

import "fmt"

// Event is an event as it was committed, or as it arrived.
type Event struct {
	ID, Topic, Key string
	// Digest is the payload's MD5.
	Digest [16]byte
}

// Counts is a verdict.
type Counts struct {
	Committed int
	// Lost events were committed and never arrived.
	Lost int
	// Invented arrivals match no committed event in id, topic, key and payload.
	Invented int
	// Reordered events first arrived after a later event of their key, or in another partition than its first.
	Reordered int
	// Repeated arrivals are exact copies of an earlier one.
	Repeated int
}

func (c Counts) String() string {
	return fmt.Sprintf("%d committed, %d lost, %d invented, %d reordered, %d repeated",
		c.Committed, c.Lost, c.Invented, c.Reordered, c.Repeated)
}

// Ledger holds each committed event with its place in the order of its key.
type Ledger map[Event]int

// Checker judges the promise: it compares arrivals with a ledger.
type Checker struct {
	// Examples describe the first few breaches.
	Examples []string

	ledger  Ledger
	arrived map[Event]bool
	keys    map[topicKey]keyState
	counts  Counts
}

type topicKey struct{ topic, key string }

type keyState struct {
	partition int32
	highest   int
}

// NewChecker returns a Checker that has seen nothing arrive.
func NewChecker(ledger Ledger) *Checker {
	return &Checker{ledger: ledger, arrived: make(map[Event]bool, len(ledger)), keys: map[topicKey]keyState{}}
}

// Arrive takes the arrivals of each partition in order.
func (c *Checker) Arrive(event Event, partition int32) {
	place, committed := c.ledger[event]
	switch {
	case !committed:
		c.counts.Invented++
		c.example("invented", event)
	case c.arrived[event]:
		c.counts.Repeated++
	default:
		c.arrived[event] = true
		c.checkOrder(event, partition, place)
	}
}

func (c *Checker) checkOrder(event Event, partition int32, place int) {
	key := topicKey{event.Topic, event.Key}
	state, known := c.keys[key]
	if known && (place < state.highest || partition != state.partition) {
		c.counts.Reordered++
		c.example("reordered", event)
		return
	}
	c.keys[key] = keyState{partition, place}
}

// Finish returns the verdict. Call it once, after the last arrival.
func (c *Checker) Finish() Counts {
	c.counts.Committed = len(c.ledger)
	for event := range c.ledger {
		if !c.arrived[event] {
			c.counts.Lost++
			c.example("lost", event)
		}
	}
	return c.counts
}

func (c *Checker) example(breach string, event Event) {
	if len(c.Examples) < 10 {
		c.Examples = append(c.Examples, fmt.Sprintf("%s: id %s, key %s, place %d", breach, event.ID, event.Key, c.ledger[event]))
	}
}
