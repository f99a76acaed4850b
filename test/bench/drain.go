package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// drained is how a process did on a backlog. The zero value stands for a run that was left out.
type drained struct {
	// perSecond and cpuMicros, which is per event, leave out the first quarter.
	perSecond, cpuMicros, peakMiB float64
	// overall is the events a second from the start of the process.
	overall float64
}

type sample struct {
	at    time.Time
	count int
	cpu   time.Duration
}

// watch follows a process that has just started, until count reaches total.
func (r *rig) watch(p *bed.Process, total int, pause time.Duration, count func() int) drained {
	take := func() sample {
		if !p.Running() {
			r.t.Fatalf("the process ended before its work was done")
		}
		return sample{count: count(), at: time.Now(), cpu: p.CPU()}
	}
	start := take()
	first, last, moved := start, start, start.at
	for wait := 10 * time.Millisecond; last.count < total; {
		time.Sleep(wait)
		now := take()
		if now.count > last.count {
			moved = now.at
		} else if time.Since(moved) > bed.Patience {
			r.t.Fatalf("stuck for %s at %d of %d events", bed.Patience, now.count, total)
		}
		if first.count < total/4 && now.count < total {
			first = now
		}
		// The samples close in on the end, so that it is timed well.
		left := float64(total-now.count) / float64(max(now.count, 1)) * float64(now.at.Sub(start.at))
		if first.count > 0 && now.count > first.count {
			left = float64(total-now.count) / float64(now.count-first.count) * float64(now.at.Sub(first.at))
		}
		last, wait = now, time.Duration(max(min(left/3, float64(pause)), float64(pause/20)))
	}
	events := float64(last.count - first.count)
	return drained{
		perSecond: events / last.at.Sub(first.at).Seconds(),
		cpuMicros: float64((last.cpu - first.cpu).Microseconds()) / events,
		peakMiB:   float64(p.PeakRSS()) / (1 << 20),
		overall:   float64(total) / last.at.Sub(start.at).Seconds(),
	}
}

// drain has a contender publish a backlog to new topics of so many partitions each.
func (r *rig) drain(o *outbox, c contender, partitions int) drained {
	return remember(r, r.drains, fmt.Sprint(o.Name, c.key, partitions), func(r *rig) drained {
		ts := r.newTopics(o.topics, partitions)
		outcome := r.watch(c.start(r, o, ts), o.rows, ts.pause(), ts.count)
		ts.expect(o.rows)
		return outcome
	})
}

// race sets the relay against Debezium on a backlog.
type race struct {
	relay    bed.Config
	debezium bed.Settings
	// partitions is that of each topic, if not the usual.
	partitions int
	// The targets are ratios to Debezium's figures.
	speed, cpu, memory target
}

func (c race) measure(r *rig, o *outbox) []figure {
	partitions := cmp.Or(c.partitions, usualPartitions)
	var theirs drained
	if r.rival {
		theirs = r.drain(o, debezium(forThroughput.With(c.debezium)), partitions)
	}
	ours := r.drain(o, relay(c.relay), partitions)
	return []figure{
		{eventsPerSecond, ours.perSecond, rivalName, theirs.perSecond, c.speed},
		{cpuPerEvent, ours.cpuMicros, rivalName, theirs.cpuMicros, c.cpu},
		{peakMemory, ours.peakMiB, rivalName, theirs.peakMiB, c.memory},
	}
}
