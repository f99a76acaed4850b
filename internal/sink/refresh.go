package sink

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/batch"
	"github.com/outbox-relay/outbox-relay/internal/broker"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// metadataMaxAge bounds how long a topic in use goes without a look at its partitions.
const metadataMaxAge = 5 * time.Second

// topicBackoff is copied by whatever waits for a topic.
var topicBackoff = retry.Backoff{Min: 10 * time.Millisecond, Max: time.Second}

var errNotCreated = errors.New("does not exist and could not be created")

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

// refreshTopics fetches metadata for stale topics as they fall due, and a producer id when one is needed.
func (s *Sink) refreshTopics(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ctx.Err() == nil {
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

func (s *Sink) dueTopics(now time.Time) (names []string, wait time.Duration) {
	wait = time.Hour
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
	var found map[string]broker.Topic
	err := s.unlocked(func() (err error) {
		found, err = s.lookUp(ctx, names)
		return err
	})
	if err == nil && s.producer == nil {
		var producer batch.Producer
		err = s.unlocked(func() (err error) {
			producer, err = initProducer(ctx, s.options.Client, "", "")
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
		} else if err := s.update(t, found[name], now); err != nil {
			return err
		}
	}
	if err != nil {
		s.noteTrouble(err)
	}
	return nil
}

// lookUp fetches metadata, and has missing topics made: by the relay if configured so, else by a broker that does that.
func (s *Sink) lookUp(ctx context.Context, names []string) (map[string]broker.Topic, error) {
	settings := s.options.Kafka
	found, err := s.options.Client.Metadata(ctx, names, !settings.CreateTopics)
	if err != nil || !settings.CreateTopics {
		return found, err
	}
	for name, info := range found {
		if !errors.Is(info.Err, kafka.UnknownTopicOrPartition) {
			continue
		}
		err := s.options.Client.CreateTopic(ctx, name, settings.TopicPartitions, settings.TopicReplicationFactor, nil)
		if err != nil {
			found[name] = broker.Topic{Err: fmt.Errorf("%w: %w", errNotCreated, err)}
		}
	}
	return found, nil
}

func topicCause(name string, err error) cause {
	switch {
	case errors.Is(err, kafka.TopicAuthorizationFailed):
		return cause{event.TopicForbidden, fmt.Sprintf("the relay may not write to topic %s: grant it Write and Describe", name)}
	case errors.Is(err, kafka.InvalidTopic):
		return cause{event.InvalidRecord, fmt.Sprintf("Kafka refuses the topic name %s", name)}
	case errors.Is(err, kafka.UnknownTopicOrPartition):
		return cause{event.TopicMissing, fmt.Sprintf("topic %s does not exist: create it, or set kafka.create_topics", name)}
	case errors.Is(err, errNotCreated):
		return cause{event.TopicMissing, fmt.Sprintf("topic %s %v", name, err)}
	default:
		return cause{}
	}
}

// waitedOut notes that the topic refuses events, and reports whether it has done so for as long as the sink waits.
func (s *Sink) waitedOut(t *topic, now time.Time) bool {
	if t.refusedSince.IsZero() {
		t.refusedSince = now
	}
	return now.Sub(t.refusedSince) >= s.options.TopicWait
}

// update applies a topic's metadata.
func (s *Sink) update(t *topic, info broker.Topic, now time.Time) error {
	if why := topicCause(t.name, info.Err); why.reason != "" {
		s.markStale(t)
		if s.waitedOut(t, now) {
			t.gone = &why
			return s.reshape(t, 0)
		}
		// A topic that is being created is missing for a moment.
		if now.Sub(t.refusedSince) > time.Second {
			s.trouble.Failed(slog.LevelWarn, "a topic is missing or forbidden; its events wait", errors.New(why.detail))
		}
		return nil
	}
	if len(info.Leaders) == 0 {
		s.markStale(t)
		return nil
	}
	t.gone = nil
	if len(info.Leaders) != len(t.lanes) || !t.placing {
		if err := s.reshape(t, len(info.Leaders)); err != nil || !t.placing {
			return err
		}
	}
	for i, l := range t.lanes {
		l.leader, l.blocked = info.Leaders[i], false
		if l.leader == "" {
			s.block(l)
		}
	}
	return nil
}
