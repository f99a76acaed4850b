package sink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/addpartitionstotxn"
	"github.com/segmentio/kafka-go/protocol/endtxn"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// Transactions is the right to write under a transactional id. It serves one Sink.
type Transactions struct {
	// Writer goes into each mark. Set it, and Parked, before the sink starts.
	Writer checkpoint.Writer
	parked *parkedStore

	// id is the transactional id, and the name of the position topic.
	id, coordinator string
	producer        batch.Producer
	timeout         time.Duration
}

// OpenTransactions fences every earlier producer of the transactional id.
// Call it only while holding the lock, and check afterwards that the lock is still held.
func OpenTransactions(ctx context.Context, client *broker.Client, settings config.Kafka, limits *Limits) (*Transactions, error) {
	t := &Transactions{id: settings.PositionTopic}
	if err := createPositionTopic(ctx, client, settings); err != nil {
		return nil, fmt.Errorf("create the position topic %s: %w", t.id, err)
	}
	for {
		_, t.timeout = limits.transactionLimits()
		err := t.callCoordinator(ctx, client, func() (err error) {
			t.producer, err = initProducer(ctx, client, t.coordinator, t.id, t.timeout)
			return err
		})
		if !errors.Is(err, kafka.InvalidTransactionTimeout) || !limits.timeoutRefused() {
			return t, err
		}
	}
}

// add returns the topics that are missing or forbidden, if there are any.
func (t *Transactions) add(ctx context.Context, client *broker.Client, partitions map[string][]int32) (map[string]error, error) {
	request := &addpartitionstotxn.Request{TransactionalID: t.id, ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch}
	for name, indexes := range partitions {
		request.Topics = append(request.Topics, addpartitionstotxn.RequestTopic{Name: name, Partitions: indexes})
	}
	refused := map[string]error{}
	err := t.callCoordinator(ctx, client, func() error {
		response, err := broker.Call[*addpartitionstotxn.Response](ctx, client, t.coordinator, request)
		if err != nil {
			return err
		}
		for _, topic := range response.Results {
			for _, partition := range topic.Results {
				switch code := kafka.Error(partition.ErrorCode); code {
				case 0, operationNotAttempted:
				case kafka.TopicAuthorizationFailed, kafka.UnknownTopicOrPartition:
					refused[topic.Name] = code
				default:
					return code
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("begin a Kafka transaction: %w", err)
	}
	return refused, nil
}

// operationNotAttempted is what the other partitions get when one cannot be enrolled. kafka-go misnames it.
const operationNotAttempted kafka.Error = 55

func (t *Transactions) commit(ctx context.Context, client *broker.Client) error {
	request := &endtxn.Request{TransactionalID: t.id, ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch, Committed: true}
	err := t.callCoordinator(ctx, client, func() error {
		response, err := broker.Call[*endtxn.Response](ctx, client, t.coordinator, request)
		if err != nil {
			return err
		}
		return broker.Code(response.ErrorCode)
	})
	if err != nil {
		return fmt.Errorf("commit a Kafka transaction: %w", err)
	}
	return nil
}

// callCoordinator repeats a call while the coordinator answers that it did nothing yet. Any other failure leaves
// the transaction's fate unknown: a late copy of the request could then act on the next one, so none may follow.
func (t *Transactions) callCoordinator(ctx context.Context, client *broker.Client, call func() error) error {
	for backoff := (retry.Backoff{Min: 250 * time.Microsecond, Max: 250 * time.Millisecond}); ; {
		var err error
		if t.coordinator == "" {
			t.coordinator, err = client.Coordinator(ctx, t.id)
		}
		if err == nil {
			err = call()
		}
		switch code, _ := errors.AsType[kafka.Error](err); code {
		case kafka.GroupCoordinatorNotAvailable, kafka.NotCoordinatorForGroup:
			t.coordinator = ""
		case kafka.GroupLoadInProgress, kafka.ConcurrentTransactions:
		default:
			return err
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}
