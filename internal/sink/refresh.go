package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

const (
	// metadataMaxAge bounds how long a topic in use goes without a look at its partitions.
	metadataMaxAge = 5 * time.Second
	// topicGrace is how long a topic that is being created may be missing, and how long word that it is missing holds.
	topicGrace = time.Second
	// topicMemory is how long the sink keeps a missing topic for which no event has come.
	topicMemory = time.Minute
)

// topicBackoff is copied by whatever waits for a topic.
var topicBackoff = retry.Backoff{Min: 10 * time.Millisecond, Max: time.Second}

var (
	errNotCreated = errors.New("does not exist and could not be created")
	errCreating   = errors.New("was created, and has yet to appear")
)

// block holds a lane back until its topic has fresh metadata. The topic's backoff thereby paces every retry.
func (s *Sink) block(l *lane) {
	l.blocked = true
	s.markStale(l.topic)
}

func (s *Sink) markStale(t *topic) {
	if _, already := s.stale[t]; already {
		return
	}
	s.stale[t] = struct{}{}
	t.refreshAt = t.refreshed.Add(t.backoff.Next())
	s.refreshWake.signal()
}

// Repartition places no more of a topic's records until it has asked Options.Topics for its partitions again.
func (s *Sink) Repartition(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.topics[name]; t != nil && t.placing && t.keyed != s.options.Topics.Used(name) {
		t.placing = false
		s.markStale(t)
	}
}

// refreshTopics fetches metadata for stale topics as they fall due, and a producer id when one is needed.
func (s *Sink) refreshTopics(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ctx.Err() == nil {
		s.forgetMissingTopics(time.Now())
		due, wait := s.dueTopics(time.Now())
		if len(due) == 0 {
			_ = s.unlocked(func() error {
				ctx, cancel := context.WithTimeout(ctx, wait)
				defer cancel()
				return s.refreshWake.wait(ctx)
			})
		} else if err := s.refresh(ctx, due); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sink) forgetMissingTopics(now time.Time) {
	if now.Sub(s.topicsSwept) >= topicMemory {
		s.topicsSwept, s.recent = now, nil
		maps.DeleteFunc(s.topics, func(_ string, t *topic) bool { return t.gone != nil && now.Sub(t.refreshed) > topicMemory })
	}
}

func (s *Sink) dueTopics(now time.Time) (names []string, wait time.Duration) {
	wait = topicMemory
	for t := range s.stale {
		if remaining := t.refreshAt.Sub(now); remaining > 0 {
			wait = min(wait, remaining)
		} else {
			names = append(names, t.name)
		}
	}
	return names, wait
}

func (s *Sink) refresh(ctx context.Context, names []string) error {
	defer s.push()
	var found broker.Cluster
	var storeErr error
	err := s.unlocked(func() (err error) {
		if found, err = s.lookUp(ctx, names); err == nil {
			storeErr = s.options.Topics.Observe(ctx, found)
		}
		return err
	})
	if storeErr != nil {
		return storeErr
	}
	if err == nil && s.producer == nil {
		var producer batch.Producer
		err = s.unlocked(func() (err error) {
			producer, err = initProducer(ctx, s.options.Client, "", "", usualTransactionTimeout)
			return err
		})
		if err == nil {
			s.producer = &producer
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	now := time.Now()
	for _, name := range names {
		t := s.topics[name]
		t.refreshed = now
		delete(s.stale, t)
		if err != nil {
			s.markStale(t)
		} else if err := s.update(t, found.Topics[name], now); err != nil {
			return err
		}
	}
	if err != nil {
		s.noteTrouble(err)
	}
	return nil
}

// lookUp fetches metadata, and has missing topics made: by the relay if configured so, else by a broker that does that.
func (s *Sink) lookUp(ctx context.Context, names []string) (broker.Cluster, error) {
	settings := s.options.Kafka
	found, err := s.options.Client.Describe(ctx, names, !settings.CreateTopics)
	if err != nil || !settings.CreateTopics {
		return found, err
	}
	for name, info := range found.Topics {
		if !errors.Is(info.Err, kafka.UnknownTopicOrPartition) {
			continue
		}
		found.Topics[name] = broker.Topic{Err: errCreating}
		if err := s.options.Client.Create(ctx, broker.EventTopic(settings, name)); err != nil {
			found.Topics[name] = broker.Topic{Err: fmt.Errorf("%w: %w", errNotCreated, err)}
		}
	}
	return found, nil
}

func topicCause(name string, err error) cause {
	switch {
	case errors.Is(err, kafka.TopicAuthorizationFailed):
		return cause{reason: event.TopicForbidden, detail: fmt.Sprintf("the relay may not write to topic %s: grant it Write and Describe", name)}
	case errors.Is(err, kafka.InvalidTopic):
		return cause{reason: event.InvalidRecord, detail: fmt.Sprintf("Kafka refuses the topic name %s", name)}
	case errors.Is(err, kafka.UnknownTopicOrPartition):
		return cause{reason: event.TopicMissing, detail: fmt.Sprintf("topic %s does not exist: create it, or set kafka.create_topics", name)}
	case errors.Is(err, errNotCreated), errors.Is(err, errCreating):
		return cause{reason: event.TopicMissing, detail: fmt.Sprintf("topic %s %v", name, err), creating: errors.Is(err, errCreating)}
	default:
		return cause{}
	}
}

// waitedOut notes that the topic refuses events, and reports whether to park them now. The wait is cut short where it
// would hold up other topics: in a transaction, and once the buffer is full. It then only delays the alert.
func (s *Sink) waitedOut(t *topic, why *cause, now time.Time) bool {
	if t.refusedSince.IsZero() {
		t.refusedSince = now
	}
	end := t.refusedSince.Add(s.options.TopicWait)
	if !now.Before(end) {
		return true
	}
	holdsUpOthers := s.options.transactions != nil || s.buffered >= int(s.options.Kafka.BufferSize)
	// A broker that has many topics to create takes them in turn.
	mayAppear := why.creating || s.isPositionTopic(t) || min(now.Sub(t.refusedSince), now.Sub(s.topicAppeared)) < topicGrace
	why.alertAt = end
	return holdsUpOthers && !mayAppear
}

// update applies a topic's metadata.
func (s *Sink) update(t *topic, info broker.Topic, now time.Time) error {
	if why := topicCause(t.name, info.Err); why.reason != "" {
		return s.updateRefusing(t, why, now)
	}
	// A broker whose metadata lags may show fewer partitions than are in use.
	count, keyed := len(info.Leaders), s.options.Topics.Used(t.name)
	if s.isPositionTopic(t) {
		keyed = count
	}
	if count == 0 || count < keyed {
		s.markStale(t)
		return nil
	}
	if t.gone = nil; len(t.lanes) == 0 && !t.refusedSince.IsZero() {
		s.topicAppeared = now
	}
	if !t.placing || keyed != t.keyed || count < len(t.lanes) {
		if err := s.reshape(t, count, keyed); err != nil || !t.placing {
			return err
		}
	}
	t.growTo(count)
	for i, l := range t.lanes {
		l.leader, l.blocked = info.Leaders[i], false
		if l.leader == "" {
			s.block(l)
		}
	}
	return nil
}

func (s *Sink) updateRefusing(t *topic, why cause, now time.Time) error {
	if s.waitedOut(t, &why, now) {
		if s.isPositionTopic(t) {
			return fmt.Errorf("write the position: %s", why.detail)
		}
		// The next event for the topic has it looked up again.
		t.gone = &why
		return s.reshape(t, 0, 0)
	}
	s.markStale(t)
	if now.Sub(t.refusedSince) > topicGrace {
		s.noteRefusingTopic(why)
	}
	return nil
}
