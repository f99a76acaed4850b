package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/outbox-relay/outbox-relay/internal/broker"
	"github.com/outbox-relay/outbox-relay/internal/config"
)

// topic is one that exists and that the relay writes to.
type topic struct {
	name string
	broker.Topic
	// settings is nil if the principal may not read them.
	settings map[string]string
}

// topicNames lists the topics of the config and the sample, and those in the cluster that fit the template.
func (e *exam) topicNames() []string {
	mapping := e.cfg.Mapping()
	names := slices.AppendSeq(mapping.FixedTopics(), maps.Keys(e.largest))
	// A template that fits any name says nothing of whose a topic is.
	if !mapping.MayRouteTo("") {
		for name, info := range e.cluster.Topics {
			if !info.Internal && mapping.MayRouteTo(name) {
				names = append(names, name)
			}
		}
	}
	if e.cfg.Kafka.Delivery == config.ExactlyOnce {
		names = append(names, e.cfg.Kafka.PositionTopic)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (e *exam) isPositionTopic(name string) bool {
	return e.cfg.Kafka.Delivery == config.ExactlyOnce && name == e.cfg.Kafka.PositionTopic
}

func (e *exam) checkTopics(ctx context.Context) (problems []Finding, _ error) {
	names := e.topicNames()
	if len(names) == 0 {
		return found(Skipped, "no row or topic shows yet which topics outbox.topic leads to"), nil
	}
	res, err := broker.Call[*metadata.Response](ctx, e.kafka, "", &metadata.Request{TopicNames: names, IncludeTopicAuthorizedOperations: true})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(res.Topics, func(a, b metadata.ResponseTopic) int { return strings.Compare(a.Name, b.Name) })
	for _, described := range res.Topics {
		findings, err := e.checkTopic(ctx, described, res.Brokers)
		if problems = append(problems, findings...); err != nil {
			problems = append(problems, fromError(Failed, err))
		}
	}
	if len(e.topics) > 0 && !slices.ContainsFunc(problems, func(f Finding) bool { return f.Level != Passed }) {
		problems = append(problems, found(Passed, "the relay may write to %s", nameTopics(e.topicsWhere(func(topic) bool { return true })))...)
	}
	return problems, nil
}

func (e *exam) checkTopic(ctx context.Context, described metadata.ResponseTopic, brokers []metadata.ResponseBroker) (problems []Finding, err error) {
	name := described.Name
	switch err := broker.Code(described.ErrorCode); {
	case errors.Is(err, kafka.TopicAuthorizationFailed):
		return problem(Failed, grant("Write", name), "the relay may not see topic %s", name), nil
	case errors.Is(err, kafka.UnknownTopicOrPartition):
		return e.checkMissingTopic(ctx, name, brokers)
	case err != nil:
		return nil, fmt.Errorf("topic %s: %w", name, err)
	}
	may := func(operation kafka.ACLOperationType) bool {
		return described.TopicAuthorizedOperations&(1<<operation) != 0
	}
	if !may(kafka.ACLOperationTypeWrite) {
		problems = problem(Failed, grant("Write", name), "the relay may not write to topic %s", name)
	}
	t := topic{name: name, Topic: e.cluster.Topics[name]}
	if may(kafka.ACLOperationTypeDescribeConfigs) {
		t.settings, err = e.kafka.TopicConfig(ctx, name)
	} else {
		problems = append(problems, problem(Warned, grant("DescribeConfigs", name), "the settings of topic %s are hidden, so they go unchecked", name)...)
	}
	e.topics = append(e.topics, t)
	if !e.isPositionTopic(name) {
		return problems, err
	}
	if !may(kafka.ACLOperationTypeRead) {
		problems = append(problems, problem(Failed, grant("Read", name), "the relay may not read its position in topic %s", name)...)
	}
	if t.settings != nil && t.settings["cleanup.policy"] != "compact" {
		problems = append(problems, problem(Warned, setTopic(name, "cleanup.policy=compact"), "the position in topic %s can expire, and events would then repeat", name)...)
	}
	return problems, err
}

func (e *exam) checkMissingTopic(ctx context.Context, name string, brokers []metadata.ResponseBroker) ([]Finding, error) {
	settings, create := e.cfg.Kafka, "kafka-topics.sh --create --topic "+name
	if settings.CreateTopics || e.isPositionTopic(name) {
		if err := e.tryCreating(ctx, name); err != nil {
			return problem(Failed, create+"; or grant Create, and check kafka.topic_replication_factor", "topic %s does not exist, and the relay cannot create it: %v", name, err), nil
		}
		return found(Passed, "topic %s does not exist yet; the relay will create it", name), nil
	}
	create += "; or set kafka.create_topics to true"
	switch creates, err := e.brokerCreatesTopics(ctx, brokers); {
	case err != nil:
		return problem(Warned, create, "topic %s does not exist, and its events are parked unless the broker creates it", name), nil //nolint:nilerr // few may ask
	case creates:
		return problem(Warned, create, "topic %s does not exist, so the broker will create it with its default partitions", name), nil
	default:
		return problem(Failed, create, "topic %s does not exist, and the broker creates none, so its events are parked", name), nil
	}
}

func grant(operation, topic string) string {
	return fmt.Sprintf("kafka-acls.sh --add --allow-principal User:NAME --operation %s --topic %s", operation, topic)
}

func setTopic(topic, setting string) string {
	return fmt.Sprintf("kafka-configs.sh --alter --topic %s --add-config %s", topic, setting)
}

func (e *exam) topicsWhere(holds func(topic) bool) (names []string) {
	for _, t := range e.topics {
		if holds(t) {
			names = append(names, t.name)
		}
	}
	return names
}

func nameTopics(names []string) string {
	const shown = 3
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
