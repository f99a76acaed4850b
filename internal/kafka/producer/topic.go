package producer

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

const (
	// topicGrace is how long a topic that is being created may be missing, and how long word that it is missing holds.
	topicGrace = time.Second
	// topicMemory is how long a missing topic is kept while no record comes for it.
	topicMemory = time.Minute
)

// topicBackoff is copied by whatever waits for a topic.
var topicBackoff = retry.Backoff{Min: 10 * time.Millisecond, Max: time.Second}

var (
	errNotCreated = errors.New("does not exist and could not be created")
	errCreating   = errors.New("was created, and has yet to appear")
)

// topic is what the producer knows of one topic.
type topic struct {
	name   string
	queues []*partitionQueue
	// Keys are placed among the first keyed queues, and records without a key in the sticky one.
	keyed, sticky int
	// unplaced takes the records while placing is false, as the partitions are unknown or changing. It has no leader.
	unplaced *partitionQueue
	placing  bool
	// batchLimit shrinks when the topic rejects a batch for its size.
	batchLimit int

	// refusedSince is when the topic was first found missing or forbidden, or zero.
	refusedSince time.Time
	// creating is set while the producer has just created it. gone is set once the wait for it is over.
	creating bool
	gone     *Rejection

	refreshed time.Time
	backoff   retry.Backoff
}

func (t *topic) growTo(count int) {
	for i := len(t.queues); i < count; i++ {
		t.queues = append(t.queues, &partitionQueue{topic: t, partition: int32(i)})
	}
}

// topicSet holds the topics, and knows when each needs fresh metadata.
type topicSet struct {
	byName map[string]*topic
	recent *topic
	// stale gives the time at which each such topic is due. A new one is signalled on wake.
	stale map[*topic]time.Time
	wake  chan struct{}
	// appeared is when a topic that was missing last turned up, and swept when unused ones were last forgotten.
	appeared, swept time.Time
	// wait is how long a topic may refuse records, unless waiting holdsUpOthers, as in a transaction or a full buffer.
	wait          time.Duration
	holdsUpOthers func() bool
	// No transaction can commit without the essential topic, so the wait for it is never cut short.
	essential *topic
}

func newTopicSet(wait time.Duration, holdsUpOthers func() bool) *topicSet {
	return &topicSet{byName: map[string]*topic{}, stale: map[*topic]time.Time{}, wake: make(chan struct{}, 1), wait: wait, holdsUpOthers: holdsUpOthers}
}

// get returns the topic for a record. One that was gone a while ago is looked up again.
func (s *topicSet) get(name string) *topic {
	t := s.recent
	if t == nil || t.name != name {
		t = s.byName[name]
	}
	if t == nil {
		t = &topic{name: name, batchLimit: defaultBatchLimit, backoff: topicBackoff}
		t.unplaced, s.byName[name] = &partitionQueue{topic: t}, t
		s.markStale(t)
	} else if t.gone != nil && time.Since(t.refreshed) > topicGrace {
		t.gone = nil
		s.markStale(t)
	}
	s.recent = t
	return t
}

// block holds a queue back until its topic has fresh metadata. The topic's backoff thereby paces every retry.
func (s *topicSet) block(q *partitionQueue) {
	q.blocked = true
	s.markStale(q.topic)
}

func (s *topicSet) markStale(t *topic) {
	if _, already := s.stale[t]; already {
		return
	}
	s.stale[t] = t.refreshed.Add(t.backoff.Next())
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// due returns the topics to refresh now, and how long to wait if there are none.
func (s *topicSet) due(now time.Time) (names []string, wait time.Duration) {
	if now.Sub(s.swept) >= topicMemory {
		s.swept, s.recent = now, nil
		maps.DeleteFunc(s.byName, func(_ string, t *topic) bool { return t.gone != nil && now.Sub(t.refreshed) > topicMemory })
	}
	wait = topicMemory
	for t, at := range s.stale {
		if at.After(now) {
			wait = min(wait, at.Sub(now))
		} else {
			names = append(names, t.name)
		}
	}
	return names, wait
}

// waitedOut notes that the topic refuses records, and reports whether to reject them now.
func (s *topicSet) waitedOut(t *topic, why *Rejection, now time.Time) bool {
	if t.refusedSince.IsZero() {
		t.refusedSince = now
	}
	end := t.refusedSince.Add(s.wait)
	if !now.Before(end) {
		return true
	}
	why.WaitEnds = end
	// A broker that has many topics to create takes them in turn.
	mayAppear := t.creating || t == s.essential || min(now.Sub(t.refusedSince), now.Sub(s.appeared)) < topicGrace
	return s.holdsUpOthers() && !mayAppear
}

// topicRejection has no reason if the error does not say that the topic refuses records.
func topicRejection(name string, err error) Rejection {
	switch {
	case errors.Is(err, kafka.TopicAuthorizationFailed):
		return Rejection{Reason: event.TopicForbidden, Detail: fmt.Sprintf("the relay may not write to topic %s: grant it Write and Describe", name)}
	case errors.Is(err, kafka.InvalidTopic):
		return Rejection{Reason: event.InvalidRecord, Detail: fmt.Sprintf("Kafka refuses the topic name %s", name)}
	case errors.Is(err, kafka.UnknownTopicOrPartition):
		return Rejection{Reason: event.TopicMissing, Detail: fmt.Sprintf("topic %s does not exist: create it, or set kafka.create_topics", name)}
	case errors.Is(err, errNotCreated), errors.Is(err, errCreating):
		return Rejection{Reason: event.TopicMissing, Detail: fmt.Sprintf("topic %s %v", name, err)}
	default:
		return Rejection{}
	}
}
