package consumer

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// A broker exceeds these sizes only to return one larger batch.
const (
	partitionBytes = 1 << 20
	// firstRecordBytes is for a reader that wants only the first record.
	firstRecordBytes = 16 << 10
	responseBytes    = 4 << 20
	smallestResponse = 1 << 10
	fetchWaitMillis  = 500
)

// This replaces kafka-go's response type for the whole process, in which nothing else fetches.
func init() { protocol.Register(&fetch.Request{}, &fetchResponse{}) }

// fetchResponse is fetch.Response with the batches left as bytes.
type fetchResponse struct {
	ThrottleTimeMs int32          `kafka:"min=v1,max=v11"`
	ErrorCode      int16          `kafka:"min=v7,max=v11"`
	SessionID      int32          `kafka:"min=v7,max=v11"`
	Topics         []fetchedTopic `kafka:"min=v0,max=v11"`
}

func (*fetchResponse) ApiKey() protocol.ApiKey { return protocol.Fetch } //nolint:revive // kafka-go's spelling

type fetchedTopic struct {
	Topic      string    `kafka:"min=v0,max=v11"`
	Partitions []fetched `kafka:"min=v0,max=v11"`
}

type fetched struct {
	Index                int32                       `kafka:"min=v0,max=v11"`
	ErrorCode            int16                       `kafka:"min=v0,max=v11"`
	HighWatermark        int64                       `kafka:"min=v0,max=v11"`
	LastStableOffset     int64                       `kafka:"min=v4,max=v11"`
	LogStartOffset       int64                       `kafka:"min=v5,max=v11"`
	Aborted              []fetch.ResponseTransaction `kafka:"min=v4,max=v11"`
	PreferredReadReplica int32                       `kafka:"min=v11,max=v11"`
	Batches              []byte                      `kafka:"min=v0,max=v11"`
}

// fetcher fetches within what the link and the cluster's quota allow.
type fetcher struct {
	client *broker.Client
	// partitionMax is the most to ask of a partition, and responseMax of a response. The latter halves after a fetch that
	// failed or that a quota refused, since the same again might never pass, and grows back after each other one.
	partitionMax, responseMax int32
	// throttled is set if a quota held back the last fetch.
	throttled bool
	quota     retry.Trouble
}

func newFetcher(c *broker.Client, partitionMax int32) fetcher {
	return fetcher{client: c, partitionMax: partitionMax, responseMax: responseBytes}
}

// fetchFrom asks a leader for what follows the cursors, waiting briefly if nothing does. Earlier cursors are served first.
func (f *fetcher) fetchFrom(ctx context.Context, leader string, cursors ...*cursor) (map[Partition]fetched, error) {
	res, err := broker.Call[*fetchResponse](ctx, f.client, leader, f.request(cursors))
	f.throttled = err == nil && res.ThrottleTimeMs > 0
	if err != nil || f.throttled {
		f.responseMax = max(f.responseMax/2, smallestResponse)
	} else {
		f.responseMax = min(f.responseMax+f.responseMax/4, responseBytes)
	}
	if f.throttled {
		// The client makes the next call wait that long.
		pause := time.Duration(res.ThrottleTimeMs) * time.Millisecond
		f.quota.Failed(slog.LevelWarn, "a Kafka quota slows reading", fmt.Errorf("the broker at %s asks for a pause of %s", leader, pause))
	}
	if err != nil {
		return nil, err
	}
	results := make(map[Partition]fetched, len(cursors))
	for _, topic := range res.Topics {
		for _, result := range topic.Partitions {
			results[Partition{topic.Topic, int(result.Index)}] = result
		}
	}
	return results, broker.Code(res.ErrorCode)
}

func (f *fetcher) request(cursors []*cursor) *fetch.Request {
	req := &fetch.Request{
		ReplicaID: -1, SessionEpoch: -1, IsolationLevel: int8(kafka.ReadCommitted),
		MaxWaitTime: fetchWaitMillis, MinBytes: 1, MaxBytes: f.responseMax,
	}
	for _, at := range cursors {
		if last := len(req.Topics) - 1; last < 0 || req.Topics[last].Topic != at.Topic {
			req.Topics = append(req.Topics, fetch.RequestTopic{Topic: at.Topic})
		}
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, fetch.RequestPartition{
			Partition: int32(at.Index), FetchOffset: at.next, PartitionMaxBytes: f.partitionMax, CurrentLeaderEpoch: -1, LogStartOffset: -1,
		})
	}
	return req
}
