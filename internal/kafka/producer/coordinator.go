package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/addpartitionstotxn"
	"github.com/segmentio/kafka-go/protocol/endtxn"

	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// Coordinator is the right to write under a transactional id, and speaks to the broker that coordinates it.
// It serves one Producer.
type Coordinator struct {
	client   *broker.Client
	id, addr string
	producer batch.Producer
}

// InitTransactions fences every earlier producer of the transactional id. Kafka aborts a transaction after the timeout.
func InitTransactions(ctx context.Context, client *broker.Client, id string, timeout time.Duration) (*Coordinator, error) {
	c := &Coordinator{client: client, id: id, producer: batch.Producer{Transactional: true}}
	return c, c.call(ctx, func() (err error) {
		c.producer.ID, c.producer.Epoch, err = client.InitProducer(ctx, c.addr, id, timeout)
		return err
	})
}

// addPartitions returns the topics that are missing or forbidden. Kafka adds no partition if there are any.
func (c *Coordinator) addPartitions(ctx context.Context, partitions map[string][]int32) (map[string]error, error) {
	request := &addpartitionstotxn.Request{TransactionalID: c.id, ProducerID: c.producer.ID, ProducerEpoch: c.producer.Epoch}
	for name, indexes := range partitions {
		request.Topics = append(request.Topics, addpartitionstotxn.RequestTopic{Name: name, Partitions: indexes})
	}
	refused := map[string]error{}
	err := c.call(ctx, func() error {
		response, err := broker.Call[*addpartitionstotxn.Response](ctx, c.client, c.addr, request)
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

// operationNotAttempted is what the other partitions get when one cannot be added. kafka-go misnames it.
const operationNotAttempted kafka.Error = 55

func (c *Coordinator) commit(ctx context.Context) error {
	request := &endtxn.Request{TransactionalID: c.id, ProducerID: c.producer.ID, ProducerEpoch: c.producer.Epoch, Committed: true}
	err := c.call(ctx, func() error {
		response, err := broker.Call[*endtxn.Response](ctx, c.client, c.addr, request)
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

// call repeats a request while the coordinator answers that it did nothing yet. Any other failure leaves
// the transaction's fate unknown: a late copy of the request could then act on the next one, so none may follow.
func (c *Coordinator) call(ctx context.Context, request func() error) error {
	return (&retry.Backoff{Min: 250 * time.Microsecond, Max: 250 * time.Millisecond}).Repeat(ctx, retry.Forever, func() (again bool, err error) {
		if c.addr == "" {
			c.addr, err = c.client.Coordinator(ctx, c.id)
		}
		if err == nil {
			err = request()
		}
		code, _ := errors.AsType[kafka.Error](err)
		moved := code == kafka.GroupCoordinatorNotAvailable || code == kafka.NotCoordinatorForGroup
		if moved {
			c.addr = ""
		}
		return moved || code == kafka.GroupLoadInProgress || code == kafka.ConcurrentTransactions, err
	})
}
