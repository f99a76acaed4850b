package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

// NewTopic describes a topic to create.
type NewTopic struct {
	Name string
	// A count below 1 takes the broker's default.
	Partitions, Replicas int
	// Settings lists alternatives, best first. The first that the cluster's policy allows is used.
	Settings []map[string]string
}

// EventTopic is a topic as kafka.create_topics makes it.
func EventTopic(cfg config.Kafka, name string) NewTopic {
	return NewTopic{Name: name, Partitions: cfg.TopicPartitions, Replicas: cfg.TopicReplicationFactor}
}

// PositionTopic is the topic in which exactly-once delivery keeps its position. Compaction keeps the last position
// from expiring. Small segments only let it start sooner, and hosted clusters set a minimum or forbid the setting.
func PositionTopic(cfg config.Kafka) NewTopic {
	return NewTopic{Name: cfg.PositionTopic, Partitions: 1, Replicas: cfg.TopicReplicationFactor, Settings: []map[string]string{
		{"cleanup.policy": "compact", "segment.bytes": "16777216"},
		{"cleanup.policy": "compact", "segment.bytes": "104857600"},
		{"cleanup.policy": "compact"},
	}}
}

// Create succeeds if the topic exists afterwards, whoever made it. Metadata may take a moment to show the topic.
func (c *Client) Create(ctx context.Context, topic NewTopic) error {
	return c.create(ctx, topic, false)
}

// ValidateCreate returns the error that Create would, and creates nothing.
func (c *Client) ValidateCreate(ctx context.Context, topic NewTopic) error {
	return c.create(ctx, topic, true)
}

func (c *Client) create(ctx context.Context, topic NewTopic, validateOnly bool) (err error) {
	if len(topic.Settings) == 0 {
		topic.Settings = []map[string]string{nil}
	}
	for _, settings := range topic.Settings {
		// A creation that outlasts the timeout goes on, and a retry finds the topic.
		req := &createtopics.Request{
			Topics: []createtopics.RequestTopic{topic.request(settings)}, ValidateOnly: validateOnly, TimeoutMs: int32(baseTimeout.Milliseconds() / 2),
		}
		err = c.createTopic(ctx, "", req)
		// Under ZooKeeper only the controller takes the request, and every other broker says so.
		for _, addr := range c.candidates() {
			if errors.Is(err, kafka.NotController) {
				err = c.createTopic(ctx, addr, req)
			}
		}
		if !mayRefuseSettings(err) {
			break
		}
	}
	if err != nil && !errors.Is(err, kafka.TopicAlreadyExists) {
		return fmt.Errorf("create topic %q: %w", topic.Name, err)
	}
	return nil
}

func mayRefuseSettings(err error) bool {
	return errors.Is(err, kafka.PolicyViolation) || errors.Is(err, kafka.InvalidConfiguration) || errors.Is(err, kafka.InvalidRequest)
}

func (t NewTopic) request(settings map[string]string) createtopics.RequestTopic {
	topic := createtopics.RequestTopic{Name: t.Name, NumPartitions: -1, ReplicationFactor: -1}
	if t.Partitions > 0 {
		topic.NumPartitions = int32(t.Partitions)
	}
	if t.Replicas > 0 {
		topic.ReplicationFactor = int16(t.Replicas)
	}
	for key, value := range settings {
		topic.Configs = append(topic.Configs, createtopics.RequestConfig{Name: key, Value: value})
	}
	return topic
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
