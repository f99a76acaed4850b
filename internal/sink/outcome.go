package sink

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/outbox-relay/outbox-relay/internal/batch"
	"github.com/outbox-relay/outbox-relay/internal/broker"
	"github.com/outbox-relay/outbox-relay/internal/event"
)

var errNoAnswer = errors.New("the broker's response left the partition out")

// settle acts on the answer to one request.
func (s *Sink) settle(shipments []shipment, response *produce.Response, sendErr error) error {
	defer s.announce()
	if sendErr == nil {
		sendErr = errNoAnswer
		now := time.Now()
		for _, answers := range response.Topics {
			t := s.topics[answers.Topic]
			for _, answer := range answers.Partitions {
				if t == nil || uint(answer.Partition) >= uint(len(t.lanes)) || !t.lanes[answer.Partition].inFlight {
					return fmt.Errorf("the broker answered for %s/%d, which was not sent", answers.Topic, answer.Partition)
				}
				if err := s.settleLane(t.lanes[answer.Partition], kafka.Error(answer.ErrorCode), now); err != nil {
					return err
				}
			}
		}
	}
	for _, sent := range shipments {
		if l := sent.lane; l.inFlight {
			l.inFlight, l.unsure = false, true
			s.retryLater(l, sendErr)
		}
		// Its leader may have changed meanwhile.
		s.wakeSender(sent.lane)
	}
	return nil
}

func (s *Sink) settleLane(l *lane, code kafka.Error, now time.Time) error {
	l.inFlight = false
	switch code {
	case 0, kafka.DuplicateSequenceNumber:
		s.confirm(l, now)
	case kafka.MessageSizeTooLarge, kafka.RecordListTooLarge:
		size := l.batches[0].Size()
		if len(l.batches[0].Entries()) > 1 {
			l.topic.limit = min(l.topic.limit, size/2)
		}
		detail := fmt.Sprintf("%d bytes exceed the topic's max.message.bytes: raise it", len(l.wire)-4)
		return s.isolate(l, cause{event.TooLarge, detail})
	case kafka.InvalidRecord, kafka.InvalidTimestamp, kafka.InvalidTopic:
		return s.isolate(l, cause{event.InvalidRecord, code.Title() + ": " + rejectionHints[code]})
	case kafka.TopicAuthorizationFailed:
		return s.forbidden(l, now)
	case kafka.OutOfOrderSequenceNumber:
		// With one batch in flight, the broker's last sequence can differ from ours only if it lost what it confirmed.
		slog.Error("a broker has forgotten writes that it confirmed: check for an unclean election, then run audit",
			"topic", l.topic.name, "partition", l.partition)
		s.options.Observer.WritesForgotten()
		return s.renewProducer(l, code)
	case kafka.UnknownProducerId, kafka.InvalidProducerEpoch, kafka.ProducerFenced,
		kafka.InvalidProducerIDMapping, kafka.InvalidTransactionState:
		return s.renewProducer(l, code)
	default:
		l.unsure = true
		s.retryLater(l, fmt.Errorf("%s/%d: %w", l.topic.name, l.partition, code))
	}
	return nil
}

var rejectionHints = map[kafka.Error]string{
	kafka.InvalidRecord:    "the topic refuses the record, as a compacted topic does one without a key",
	kafka.InvalidTimestamp: "the record's timestamp is outside the topic's message.timestamp limits",
	kafka.InvalidTopic:     "Kafka does not let producers write to this topic",
}

func (s *Sink) confirm(l *lane, now time.Time) {
	entries, t := l.batches[0].Entries(), l.topic
	if !s.isPositionTopic(t) {
		s.observe(entries, now.UnixMicro())
	}
	l.sequence = (l.sequence + int32(len(entries))) & math.MaxInt32
	s.replaceFirst(l)
	t.refusedSince = time.Time{}
	if _, stale := s.stale[t]; !stale {
		t.backoff.Reset()
		if now.Sub(t.refreshed) > metadataMaxAge {
			s.markStale(t)
		}
	}
	if len(s.stale) == 0 {
		s.trouble.Cleared("Kafka takes events again")
	}
}

func (s *Sink) observe(entries []batch.Entry, now int64) {
	for start, i := 0, 1; i <= len(entries); i++ {
		if i == len(entries) || entries[i].Committed != entries[start].Committed {
			s.options.Observer.Published(i-start, time.Duration(now-entries[start].Committed)*time.Microsecond)
			start = i
		}
	}
}

func (s *Sink) retryLater(l *lane, err error) {
	s.noteTrouble(err)
	s.block(l)
}

func (s *Sink) noteTrouble(err error) {
	if errors.Is(err, broker.ErrAuthentication) {
		s.trouble.Failed(slog.LevelError, "authentication to Kafka failed; retrying", err)
	} else {
		s.trouble.Failed(slog.LevelWarn, "Kafka does not take events; retrying", err)
	}
}

// isolate halves a rejected batch until the record at fault stands alone, and refuses that one.
func (s *Sink) isolate(l *lane, why cause) error {
	count := len(l.batches[0].Entries())
	if count == 1 {
		return s.refuseFirst(l, why)
	}
	if err := s.abandonWire(l); err != nil {
		return err
	}
	s.regroupFirst(l, (count+1)/2, keepAll)
	return nil
}

func (s *Sink) forbidden(l *lane, now time.Time) error {
	why := topicCause(l.topic.name, kafka.TopicAuthorizationFailed)
	if s.waitedOut(l.topic, now) {
		return s.refuseFirst(l, why)
	}
	s.retryLater(l, errors.New(why.detail))
	return nil
}

func keepAll(batch.Entry, *event.Record) bool { return true }
