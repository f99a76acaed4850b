package main

import "github.com/outbox-relay/outbox-relay/test/bed"

// scenario is one piece of work. Neighbours with the same backlog share one load of it.
type scenario struct {
	name, work string
	// backlog is zero if measure makes its own data.
	backlog backlog
	measure func(*rig, *outbox) []figure
}

var exactlyOnce = bed.Config{"kafka.delivery": "exactly-once"}

var scenarios = []scenario{
	{"backlog", "2M events of 256 B, 100 a transaction", usual, race{speed: atLeast(2), cpu: atMost(0.1), memory: atMost(0.1)}.measure},
	{"exactly-once", "that backlog, beside Debezium at least once", usual, race{relay: exactlyOnce, speed: atLeast(1.8)}.measure},
	{"latency", "500 events/s, one a transaction", backlog{}, measureLatency},
	{"exactly-once-latency", "the same flow, delivered exactly once", backlog{}, measureExactlyOnceLatency},
}
