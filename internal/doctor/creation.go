package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/outbox-relay/outbox-relay/internal/broker"
)

// tryCreating asks whether the topic could be created, without creating it.
func (e *exam) tryCreating(ctx context.Context, name string) error {
	settings := e.cfg.Kafka
	res, err := broker.Call[*createtopics.Response](ctx, e.kafka, "", &createtopics.Request{
		ValidateOnly: true, TimeoutMs: int32(checkLimit.Milliseconds()),
		Topics: []createtopics.RequestTopic{{Name: name, NumPartitions: int32(settings.TopicPartitions), ReplicationFactor: int16(settings.TopicReplicationFactor)}},
	})
	if err != nil {
		return err
	}
	for _, t := range res.Topics {
		// Under ZooKeeper only the controller can say.
		if err := broker.Code(t.ErrorCode); err != nil && !errors.Is(err, kafka.NotController) {
			return fmt.Errorf("%s (error %d)", t.ErrorMessage, t.ErrorCode)
		}
	}
	return nil
}

func (e *exam) brokerCreatesTopics(ctx context.Context, brokers []metadata.ResponseBroker) (bool, error) {
	const setting = "auto.create.topics.enable"
	if len(brokers) == 0 {
		return false, errors.New("no broker is listed")
	}
	first := brokers[0]
	res, err := broker.Call[*describeconfigs.Response](ctx, e.kafka, net.JoinHostPort(first.Host, strconv.Itoa(int(first.Port))), &describeconfigs.Request{
		Resources: []describeconfigs.RequestResource{{
			ResourceType: int8(kafka.ResourceTypeBroker), ResourceName: strconv.Itoa(int(first.NodeID)), ConfigNames: []string{setting},
		}},
	})
	if err != nil {
		return false, err
	}
	for _, resource := range res.Resources {
		for _, entry := range resource.ConfigEntries {
			return strconv.ParseBool(entry.ConfigValue)
		}
	}
	return false, errors.New("the broker does not show " + setting)
}
