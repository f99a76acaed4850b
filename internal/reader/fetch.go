package reader

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"

	"github.com/outbox-relay/outbox-relay/internal/broker"
)

// A broker exceeds these sizes only to return one larger batch.
const (
	partitionBytes = 1 << 20
	// glanceBytes is for a reader that wants only the first record.
	glanceBytes   = 16 << 10
	responseBytes = 4 << 20
	// chunkBytes ends a chunk early when its records have decompressed to much more than they took on the wire.
	chunkBytes      = 2 << 20
	fetchWaitMillis = 500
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

// cursor is where the reading of a partition stands.
type cursor struct {
	Partition
	next int64
}

// fetchFrom asks a leader for what follows the cursors, waiting briefly if nothing does. Earlier cursors are served first.
func fetchFrom(ctx context.Context, c *broker.Client, leader string, bytesEach int32, cursors ...*cursor) (map[Partition]fetched, error) {
	req := &fetch.Request{
		ReplicaID: -1, SessionEpoch: -1, IsolationLevel: int8(kafka.ReadCommitted),
		MaxWaitTime: fetchWaitMillis, MinBytes: 1, MaxBytes: responseBytes,
	}
	for _, at := range cursors {
		if last := len(req.Topics) - 1; last < 0 || req.Topics[last].Topic != at.Topic {
			req.Topics = append(req.Topics, fetch.RequestTopic{Topic: at.Topic})
		}
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, fetch.RequestPartition{
			Partition: int32(at.Index), FetchOffset: at.next, PartitionMaxBytes: bytesEach, CurrentLeaderEpoch: -1, LogStartOffset: -1,
		})
	}
	res, err := broker.Call[*fetchResponse](ctx, c, leader, req)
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

// advance hands over the committed records of a result in chunks, and moves the cursor past each one that is taken.
func (at *cursor) advance(result fetched, deliver func(Chunk) error) error {
	aborts := newAborts(result.Aborted)
	for rest := result.Batches; len(rest) > 0; {
		chunk := Chunk{Partition: at.Partition, Next: at.next}
		var err error
		if rest, err = chunk.fill(rest, aborts); err != nil {
			return fmt.Errorf("%s at offset %d: %w", at.Partition, chunk.Next, err)
		}
		if chunk.Next > at.next {
			if err := deliver(chunk); err != nil {
				return err
			}
			at.next = chunk.Next
		}
	}
	return nil
}

// fill takes batches from data until the chunk is full, and returns the rest.
func (c *Chunk) fill(data []byte, aborts *aborts) ([]byte, error) {
	for size := 0; size < chunkBytes; {
		batch, rest, err := cutBatch(data)
		if batch == nil {
			return nil, err
		}
		if data = rest; aborts.committed(batch) {
			var added int
			if c.Records, added, err = batch.appendRecords(c.Records, c.Next); err != nil {
				return nil, err
			}
			size += added
		}
		c.Next = max(c.Next, batch.lastOffset()+1)
	}
	return data, nil
}

// aborts follows a response's aborted transactions through its batches.
type aborts struct {
	ahead []fetch.ResponseTransaction
	// open holds the producers that are between the start of an aborted transaction and its marker.
	open map[int64]bool
}

func newAborts(aborted []fetch.ResponseTransaction) *aborts {
	slices.SortFunc(aborted, func(a, b fetch.ResponseTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return &aborts{ahead: aborted, open: map[int64]bool{}}
}

// committed must see every batch, in order.
func (a *aborts) committed(b batch) bool {
	for ; len(a.ahead) > 0 && a.ahead[0].FirstOffset <= b.lastOffset(); a.ahead = a.ahead[1:] {
		a.open[a.ahead[0].ProducerID] = true
	}
	if b.attributes().Control() {
		delete(a.open, b.producer())
		return false
	}
	return !b.attributes().Transactional() || !a.open[b.producer()]
}
