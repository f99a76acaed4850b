package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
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
	rights, err := e.kafka.Rights(ctx, names)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		problems = append(problems, e.checkTopic(ctx, name, rights[name])...)
	}
	if len(e.topics) > 0 && !slices.ContainsFunc(problems, func(f Finding) bool { return f.Level != Passed }) {
		problems = append(problems, found(Passed, "the relay may write to %s", nameTopics(e.topicsWhere(func(topic) bool { return true })))...)
	}
	return problems, nil
}

func (e *exam) checkTopic(ctx context.Context, name string, described broker.TopicRights) []Finding {
	switch err := described.Err; {
	case errors.Is(err, kafka.TopicAuthorizationFailed):
		return problem(Failed, e.grant("Write", name), "the relay may not see topic %s", name)
	case errors.Is(err, kafka.UnknownTopicOrPartition):
		return append(e.checkMissingTopic(ctx, name), e.checkRights(name, described)...)
	case err != nil:
		return found(Failed, "topic %s: %v", name, err)
	}
	problems := e.checkRights(name, described)
	if described.Write == broker.Unknown {
		problems = append(problems, found(Warned, "the broker does not say whether the relay may write to topic %s", name)...)
	}
	// The relay publishes without the settings, so whatever hides them is no failure.
	settings, err := e.kafka.TopicConfig(ctx, name)
	switch {
	case errors.Is(err, kafka.TopicAuthorizationFailed):
		problems = append(problems, problem(Warned, e.grant("DescribeConfigs", name), "the settings of topic %s are hidden, so they go unchecked", name)...)
	case err != nil:
		problems = append(problems, found(Warned, "the settings of topic %s go unchecked: %v", name, err)...)
	case e.isPositionTopic(name) && settings["cleanup.policy"] != "compact":
		problems = append(problems, problem(Warned, setTopic(name, "cleanup.policy=compact"), "the position in topic %s can expire, and events would then repeat", name)...)
	}
	e.topics = append(e.topics, topic{name, described.Topic, settings})
	return problems
}

func (e *exam) checkRights(name string, rights broker.TopicRights) (problems []Finding) {
	if rights.Write == broker.Denied {
		problems = problem(Failed, e.grant("Write", name), "the relay may not write to topic %s", name)
	}
	if rights.Read == broker.Denied && e.isPositionTopic(name) {
		problems = append(problems, problem(Failed, e.grant("Read", name), "the relay may not read its position in topic %s", name)...)
	}
	return problems
}

// iamActions has MSK's name for each operation on a topic.
var iamActions = map[string]string{"Write": "WriteData", "Read": "ReadData", "Create": "CreateTopic", "DescribeConfigs": "DescribeTopicDynamicConfiguration"}

func (e *exam) grant(operation, topic string) string {
	if e.cfg.Kafka.SASL.Mechanism == "aws-msk-iam" {
		return fmt.Sprintf("allow kafka-cluster:DescribeTopic and kafka-cluster:%s on %s in the IAM policy", iamActions[operation], topic)
	}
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
