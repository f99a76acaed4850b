package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
)

// CreateTopic succeeds if the topic exists afterwards, whoever made it. A count below 1 takes the broker's default.
// Metadata may take a moment to show the topic.
func (c *Client) CreateTopic(ctx context.Context, name string, partitions, replicas int, configs map[string]string) error {
	topic := createtopics.RequestTopic{Name: name, NumPartitions: -1, ReplicationFactor: -1}
	if partitions > 0 {
		topic.NumPartitions = int32(partitions)
	}
	if replicas > 0 {
		topic.ReplicationFactor = int16(replicas)
	}
	for key, value := range configs {
		topic.Configs = append(topic.Configs, createtopics.RequestConfig{Name: key, Value: value})
	}
	req := &createtopics.Request{Topics: []createtopics.RequestTopic{topic}, TimeoutMs: int32(callTimeout.Milliseconds() / 2)}
	err := c.createTopic(ctx, "", req)
	// Under ZooKeeper only the controller takes the request, and every other broker says so.
	for _, addr := range c.candidates() {
		if errors.Is(err, kafka.NotController) {
			err = c.createTopic(ctx, addr, req)
		}
	}
	if err != nil && !errors.Is(err, kafka.TopicAlreadyExists) {
		return fmt.Errorf("create topic %q: %w", name, err)
	}
	return nil
}

func (c *Client) createTopic(ctx context.Context, addr string, req *createtopics.Request) error {
	res, err := Call[*createtopics.Response](ctx, c, addr, req)
	if err != nil {
		return err
	}
	for _, topic := range res.Topics {
		if err := Code(topic.ErrorCode); err != nil {
			return fmt.Errorf("%w: %s", err, topic.ErrorMessage)
		}
	}
	return nil
}

// TopicConfig returns the values in force of a topic's settings: all of them if none is named.
func (c *Client) TopicConfig(ctx context.Context, topic string, names ...string) (map[string]string, error) {
	res, err := Call[*describeconfigs.Response](ctx, c, "", &describeconfigs.Request{
		Resources: []describeconfigs.RequestResource{{ResourceType: int8(kafka.ResourceTypeTopic), ResourceName: topic, ConfigNames: names}},
	})
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, resource := range res.Resources {
		if err := Code(resource.ErrorCode); err != nil {
			return nil, fmt.Errorf("read the settings of topic %q: %w", topic, err)
		}
		for _, entry := range resource.ConfigEntries {
			values[entry.ConfigName] = entry.ConfigValue
		}
	}
	return values, nil
}
