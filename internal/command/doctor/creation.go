package doctor

import (
	"context"
	"errors"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
)

// checkMissingTopic says who will create a topic, if anyone.
func (e *exam) checkMissingTopic(ctx context.Context, name string) []Finding {
	create := "kafka-topics.sh --create --topic " + name
	switch {
	case e.isPositionTopic(name):
		return e.checkCreation(ctx, broker.PositionTopic(e.cfg.Kafka), create+" --partitions 1 --config cleanup.policy=compact")
	case e.cfg.Kafka.CreateTopics:
		return e.checkCreation(ctx, broker.EventTopic(e.cfg.Kafka, name), create)
	case errors.Is(e.kafka.ValidateCreate(ctx, broker.NewTopic{Name: name}), kafka.TopicAuthorizationFailed):
		// A broker creates a topic only for a principal that may.
		return problem(Failed, create, "topic %s does not exist, and the relay may not have it created, so its events are parked", name)
	}
	create += "; or set kafka.create_topics to true"
	switch creates, _ := e.kafka.BrokerConfig(ctx, "auto.create.topics.enable"); creates {
	case "true":
		return problem(Warned, create, "topic %s does not exist, so the broker will create it with its default partitions", name)
	case "false":
		return problem(Failed, create, "topic %s does not exist, and the broker creates none, so its events are parked", name)
	default:
		return problem(Warned, create, "topic %s does not exist, and its events are parked unless the broker creates it", name)
	}
}

func (e *exam) checkCreation(ctx context.Context, topic broker.NewTopic, byHand string) []Finding {
	const refused = "topic %s does not exist, and the relay cannot create it: %v"
	switch err := e.kafka.ValidateCreate(ctx, topic); {
	case err == nil:
		return found(Passed, "topic %s does not exist yet; the relay will create it", topic.Name)
	case errors.Is(err, kafka.TopicAuthorizationFailed):
		return problem(Failed, byHand+"; or "+e.grant("Create", topic.Name), refused, topic.Name, err)
	default:
		return problem(Failed, byHand+"; or correct kafka.topic_replication_factor or kafka.topic_partitions", refused, topic.Name, err)
	}
}
