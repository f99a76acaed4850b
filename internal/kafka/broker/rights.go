package broker

import (
	"context"
	"errors"
	"math"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/endtxn"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Right says whether the client's principal may do something.
type Right int

// A right is Unknown if the broker neither lists it nor can be asked without effect.
const (
	Unknown Right = iota
	Granted
	Denied
)

// TopicRights is a topic with what the principal may do to it. The topic need not exist.
type TopicRights struct {
	Topic
	Write, Read Right
}

// Rights describes the topics, and changes nothing. Where a broker lists no rights, as below version 8 of Metadata,
// it sends requests without effect, since Kafka checks the right before anything else.
func (c *Client) Rights(ctx context.Context, topics []string) (map[string]TopicRights, error) {
	req := metadataRequest(topics)
	req.IncludeTopicAuthorizedOperations = true
	res, err := Send[*kmsg.MetadataResponse](ctx, c, "", req)
	if err != nil {
		return nil, err
	}
	// A relay that has used up the quota gets these requests throttled too, though they carry no records.
	prober := &Client{cfg: c.cfg, dial: c.dial, throttles: throttles{ignored: true}}
	defer prober.Close()
	rights, addrs := make(map[string]TopicRights, len(res.Topics)), addresses(res)
	for _, described := range res.Topics {
		name, listed := text(described.Topic), described.AuthorizedOperations
		topic := TopicRights{describeTopic(described, addrs), listedRight(listed, kmsg.ACLOperationWrite), listedRight(listed, kmsg.ACLOperationRead)}
		if topic.Write == Unknown && len(topic.Leaders) > 0 && topic.Leaders[0] != "" {
			topic.Write, topic.Read = prober.probeWrite(ctx, topic.Leaders[0], name), prober.probeRead(ctx, topic.Leaders[0], name)
		}
		rights[name] = topic
	}
	return rights, nil
}

// listedRight reads a bit field of operations. Every real list has Describe, without which the topic would be hidden.
func listedRight(listed int32, operation kmsg.ACLOperation) Right {
	switch {
	case listed&(1<<kmsg.ACLOperationDescribe) == 0:
		return Unknown
	case listed&(1<<operation) == 0:
		return Denied
	default:
		return Granted
	}
}

// probeWrite produces no records.
func (c *Client) probeWrite(ctx context.Context, leader, topic string) Right {
	empty := ProducePartition{RecordSet: make([]byte, 4)}
	res, err := Call[*produce.Response](ctx, c, leader, &ProduceRequest{Topics: []ProduceTopic{{topic, []ProducePartition{empty}}}})
	if err != nil || len(res.Topics) == 0 || len(res.Topics[0].Partitions) == 0 {
		return Unknown
	}
	return probedRight(res.Topics[0].Partitions[0].ErrorCode)
}

// probeRead fetches from an offset that no partition has.
func (c *Client) probeRead(ctx context.Context, leader, topic string) Right {
	req, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	req.Version, partition.FetchOffset = 11, math.MaxInt64
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	res, err := Send[*kmsg.FetchResponse](ctx, c, leader, req)
	if err != nil || len(res.Topics) == 0 || len(res.Topics[0].Partitions) == 0 {
		return Unknown
	}
	return probedRight(res.Topics[0].Partitions[0].ErrorCode)
}

func probedRight(code int16) Right {
	if kafka.Error(code) == kafka.TopicAuthorizationFailed {
		return Denied
	}
	return Granted
}

// CheckTransactionalID returns the error that a producer would meet on finding its coordinator or for lack of a right.
// Asking for the id would fence its present holder, so this aborts the transaction of a producer that does not exist.
func (c *Client) CheckTransactionalID(ctx context.Context, id string) error {
	coordinator, err := c.Coordinator(ctx, id)
	if err != nil {
		return err
	}
	res, err := Call[*endtxn.Response](ctx, c, coordinator, &endtxn.Request{TransactionalID: id, ProducerID: math.MaxInt64})
	if err != nil {
		return err
	}
	if err := Code(res.ErrorCode); errors.Is(err, kafka.TransactionalIDAuthorizationFailed) {
		return err
	}
	return nil
}
