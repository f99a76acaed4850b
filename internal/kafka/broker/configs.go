package broker

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// TopicConfig returns the values in force of a topic's settings: all of them if none is named.
func (c *Client) TopicConfig(ctx context.Context, topic string, names ...string) (map[string]string, error) {
	values, err := c.describeConfigs(ctx, "", kafka.ResourceTypeTopic, topic, names)
	if err != nil {
		return nil, fmt.Errorf("read the settings of topic %q: %w", topic, err)
	}
	return values, nil
}

// BrokerConfig returns a setting of one of the brokers, or "" if that does not show it.
func (c *Client) BrokerConfig(ctx context.Context, name string) (string, error) {
	res, err := Send[*kmsg.MetadataResponse](ctx, c, "", metadataRequest([]string{}))
	if err != nil {
		return "", err
	}
	if len(res.Brokers) == 0 {
		return "", errors.New("the cluster lists no broker")
	}
	id := res.Brokers[0].NodeID
	values, err := c.describeConfigs(ctx, addresses(res)[id], kafka.ResourceTypeBroker, strconv.Itoa(int(id)), []string{name})
	return values[name], err
}

func (c *Client) describeConfigs(ctx context.Context, addr string, kind kafka.ResourceType, resource string, names []string) (map[string]string, error) {
	res, err := Call[*describeconfigs.Response](ctx, c, addr, &describeconfigs.Request{
		Resources: []describeconfigs.RequestResource{{ResourceType: int8(kind), ResourceName: resource, ConfigNames: names}},
	})
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, described := range res.Resources {
		if err := Code(described.ErrorCode); err != nil {
			return nil, err
		}
		for _, entry := range described.ConfigEntries {
			values[entry.ConfigName] = entry.ConfigValue
		}
	}
	return values, nil
}
