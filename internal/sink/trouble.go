package sink

import (
	"errors"
	"log/slog"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// trouble is a run of Kafka's failures.
type trouble struct {
	retry.Trouble
	// waitingFor describes the latest.
	waitingFor string
}

// DescribeFailure gives words that complete "waiting for". They name no address or credential.
func DescribeFailure(err error) string {
	if code, answered := errors.AsType[kafka.Error](err); answered {
		return "Kafka, which answers " + code.Title()
	}
	if errors.Is(err, broker.ErrAuthentication) {
		return "Kafka, which refuses the login"
	}
	return "Kafka, which does not answer"
}

func (s *Sink) noteTrouble(err error) {
	s.options.Observer.KafkaFailed()
	s.trouble.waitingFor = DescribeFailure(err)
	if errors.Is(err, broker.ErrAuthentication) {
		s.trouble.Failed(slog.LevelError, "authentication to Kafka failed; retrying", err)
	} else {
		s.trouble.Failed(slog.LevelWarn, "Kafka does not take events; retrying", err)
	}
}

func (s *Sink) noteRefusingTopic(why cause) {
	s.trouble.waitingFor = "a topic that is missing or forbidden"
	s.trouble.Failed(slog.LevelWarn, "a topic is missing or forbidden; its events wait", errors.New(why.detail))
}

// WaitingFor says what keeps records from Kafka, in words that complete "waiting for". It is empty if nothing does.
func (s *Sink) WaitingFor() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.confirmed() == s.appended:
		return ""
	case s.trouble.waitingFor == "" && s.options.Client.Throttled():
		return "Kafka, where a quota has throttled the relay"
	default:
		return s.trouble.waitingFor
	}
}
