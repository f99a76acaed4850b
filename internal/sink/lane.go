package sink

import (
	"fmt"
	"slices"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// batchLimit stays under a broker's default max.message.bytes.
const batchLimit = 1_000_000

// topic is what the sink knows of one topic.
type topic struct {
	name  string
	lanes []*lane
	// Keys are placed among the first keyed lanes.
	keyed int
	// unplaced holds records while the partitions are unknown or changing. It has no leader.
	unplaced *lane
	placing  bool
	// spread is the lane that takes records without a key, until it sends.
	spread int
	// limit shrinks when the topic refuses a batch for its size.
	limit int

	// refusedSince is when the topic was first found missing or forbidden, or zero.
	refusedSince time.Time
	// gone is set once metadata has said so for longer than the sink waits.
	gone *cause

	refreshed, refreshAt time.Time
	backoff              retry.Backoff
}

// lane is the queue of one partition. Only its first batch is ever in flight, so nothing overtakes a failure.
type lane struct {
	topic     *topic
	partition int32
	leader    string
	batches   []*batch.Batch
	// filling is the last batch, while it may still grow.
	filling *batch.Batch
	// sizeHint follows the recent batches' sizes.
	sizeHint int

	producer *batch.Producer
	// sequence belongs to the first batch.
	sequence int32
	// wire is the first batch as it was sent. A retry sends the same bytes.
	wire     []byte
	inFlight bool
	// unsure is set once a send of wire may have been written.
	unsure bool
	// unanswered counts the requests in a row that carried the first batch and got no answer.
	unanswered int
	// floor is an offset that the partition had reached before wire was first sent.
	floor int64
	// blocked lasts from a failure until fresh metadata.
	blocked bool
	// Batches that start below sweepBelow may hold later events of a key that was refused.
	sweepBelow uint64
}

func (l *lane) first() batch.Entry { return l.batches[0].Entries()[0] }

func (s *Sink) topic(name string) *topic {
	if s.recent != nil && s.recent.name == name {
		return s.recent
	}
	t := s.topics[name]
	if t == nil {
		t = &topic{name: name, limit: batchLimit, backoff: topicBackoff}
		t.unplaced = &lane{topic: t}
		s.topics[name] = t
		s.markStale(t)
	}
	s.recent = t
	return t
}

// place queues a record in the lane of its partition.
func (s *Sink) place(t *topic, record *event.Record, ordinal uint64, committed int64) {
	if t.gone != nil && time.Since(t.refreshed) > topicGrace {
		t.gone = nil
		s.markStale(t)
	}
	switch {
	case t.gone != nil:
		s.refuse(record, ordinal, committed, *t.gone)
	case !t.placing:
		s.enqueue(t.unplaced, record, ordinal, committed)
	default:
		partition, fixed := record.Placement.Partition(t.keyed)
		if !fixed {
			partition = t.spread % len(t.lanes)
		}
		if partition >= len(t.lanes) {
			detail := fmt.Sprintf("partition %d does not exist: the topic has %d", partition, len(t.lanes))
			s.refuse(record, ordinal, committed, cause{reason: event.InvalidRecord, detail: detail})
			return
		}
		s.enqueue(t.lanes[partition], record, ordinal, committed)
	}
}

func (s *Sink) enqueue(l *lane, record *event.Record, ordinal uint64, committed int64) {
	if open := l.filling; open != nil {
		before := open.Footprint()
		if !s.separates(open.Entries()[0].Ordinal, ordinal) && open.Add(record, ordinal, committed, s.batchLimit(l)) {
			s.buffered += open.Footprint() - before
			return
		}
		l.close()
		s.wakeSender(l)
	}
	// Room that a batch reserves counts as used, so a few empty ones must not take all that is left.
	l.filling = batch.New(min(l.sizeHint, (int(s.options.Kafka.BufferSize)-s.buffered)/16))
	l.filling.Add(record, ordinal, committed, s.batchLimit(l))
	l.batches = append(l.batches, l.filling)
	s.buffered += l.filling.Footprint()
	s.busy[l] = struct{}{}
}

// close stops the last batch from growing.
func (l *lane) close() {
	if l.filling == nil {
		return
	}
	l.sizeHint, l.filling = max(l.filling.Size(), l.sizeHint*3/4), nil
	if t := l.topic; l != t.unplaced && int(l.partition) == t.spread%len(t.lanes) {
		t.spread = int(l.partition) + 1
	}
}

func (l *lane) closeFirst() {
	if l.batches[0] == l.filling {
		l.close()
	}
}

func (s *Sink) batchLimit(l *lane) int {
	return min(l.topic.limit, s.requestLimit-requestOverhead-partitionOverhead)
}

// replaceFirst puts other batches, or none, in the place of the lane's first.
func (s *Sink) replaceFirst(l *lane, with ...*batch.Batch) { s.takeFirst(l, with...).Release() }

// takeFirst is replaceFirst for a caller that still needs the batch.
func (s *Sink) takeFirst(l *lane, with ...*batch.Batch) *batch.Batch {
	old := l.batches[0]
	l.closeFirst()
	s.buffered -= old.Footprint()
	for _, b := range with {
		s.buffered += b.Footprint()
	}
	l.batches = slices.Replace(l.batches, 0, 1, with...)
	l.wire, l.unsure, l.unanswered = nil, false, 0
	if len(l.batches) == 0 {
		delete(s.busy, l)
	}
	return old
}

// regroupFirst rebuilds the lane's first batch from the records that keep accepts, at most perBatch to a batch.
func (s *Sink) regroupFirst(l *lane, perBatch int, keep func(batch.Entry, *event.Record) bool) {
	var groups []*batch.Batch
	var open *batch.Batch
	for entry, record := range l.batches[0].Records(l.topic.name) {
		if !keep(entry, record) {
			continue
		}
		for open == nil || len(open.Entries()) == perBatch || !open.Add(record, entry.Ordinal, entry.Committed, s.batchLimit(l)) {
			open = batch.New(0)
			groups = append(groups, open)
		}
	}
	s.replaceFirst(l, groups...)
}
