package sink

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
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
				if err := s.settleLane(t.lanes[answer.Partition], kafka.Error(answer.ErrorCode), answer.BaseOffset, now); err != nil {
					return err
				}
			}
		}
	}
	size := requestOverhead
	for _, sent := range shipments {
		size += len(sent.wire) + partitionOverhead
	}
	for _, sent := range shipments {
		if sent.lane.inFlight {
			if err := s.settleUnanswered(sent.lane, sendErr, size, len(shipments) == 1); err != nil {
				return err
			}
		}
		// Its leader may have changed meanwhile.
		s.wakeSender(sent.lane)
	}
	return nil
}

// A broker that finds a request too large hangs up. So does one that restarts, but not again and again.
const shrinkAfter, splitAfter = 2, 4

// settleUnanswered makes sure that a request which keeps failing is not sent again as it is.
func (s *Sink) settleUnanswered(l *lane, err error, requestSize int, alone bool) error {
	l.inFlight = false
	if errors.Is(err, errLeaseLapsed) {
		s.block(l)
		return nil
	}
	s.retryLater(l, err)
	if errors.Is(err, broker.ErrUnsent) {
		return nil
	}
	l.unsure = true
	if l.unanswered++; l.unanswered < shrinkAfter || requestSize <= smallestLimit {
		return nil
	}
	s.options.Limits.requestFailed(requestSize, time.Now())
	if !alone || l.unanswered < splitAfter {
		return nil
	}
	if len(l.batches[0].Entries()) == 1 {
		s.options.Limits.recordFailed(len(l.wire))
	}
	// The batch is now above the limits, so it is split or refused before its next send.
	return s.abandonWire(l)
}

func (s *Sink) settleLane(l *lane, code kafka.Error, offset int64, now time.Time) error {
	l.inFlight, l.unanswered = false, 0
	switch code {
	case 0, kafka.DuplicateSequenceNumber:
		s.confirm(l, offset, now)
	case kafka.MessageSizeTooLarge, kafka.RecordListTooLarge:
		size := l.batches[0].Size()
		if len(l.batches[0].Entries()) > 1 {
			l.topic.limit = min(l.topic.limit, size/2)
		}
		detail := fmt.Sprintf("%d bytes exceed the topic's max.message.bytes: raise it", len(l.wire)-4)
		return s.isolate(l, cause{reason: event.TooLarge, detail: detail})
	case kafka.InvalidRecord, kafka.InvalidTimestamp, kafka.InvalidTopic:
		return s.isolate(l, cause{reason: event.InvalidRecord, detail: code.Title() + ": " + rejectionHints[code]})
	case kafka.TopicAuthorizationFailed:
		return s.forbidden(l, now)
	case kafka.OutOfOrderSequenceNumber:
		// With one batch in flight, the broker's last sequence differs from ours only if it has lost writes, or has
		// forgotten an idle producer, as Redpanda does. Only a loss comes with a failure. Otherwise the offsets will tell.
		if l.unsure {
			s.options.Topics.Lost(l.topic.name, l.partition)
		}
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

func (s *Sink) confirm(l *lane, offset int64, now time.Time) {
	entries, t := l.batches[0].Entries(), l.topic
	if !s.isPositionTopic(t) {
		s.unreported.add(entries)
		s.noteOffset(l, offset, len(entries))
	}
	if s.options.transactions == nil {
		s.unreported.report(s.options.Observer, now)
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
		s.trouble.waitingFor = ""
		s.trouble.Cleared("Kafka takes events again")
	}
}

// noteOffset takes the offset at which a batch was written, or -1 if the broker did not say.
func (s *Sink) noteOffset(l *lane, offset int64, records int) {
	if offset < 0 {
		return
	}
	if offset < l.floor {
		s.options.Topics.Lost(l.topic.name, l.partition)
	}
	s.options.Topics.Confirmed(l.topic.name, l.partition, offset+int64(records))
}

func (s *Sink) retryLater(l *lane, err error) {
	s.noteTrouble(err)
	s.block(l)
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
	if s.waitedOut(l.topic, &why, now) {
		return s.refuseFirst(l, why)
	}
	s.retryLater(l, fmt.Errorf("%s: %w", why.detail, kafka.TopicAuthorizationFailed))
	return nil
}

func keepAll(batch.Entry, *event.Record) bool { return true }
