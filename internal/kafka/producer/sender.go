package producer

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/compress/snappy"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
)

var errNotPermitted = errors.New("the producer may not send now")

var codecs = map[string]batch.Codec{
	"gzip":   &compress.GzipCodec,
	"snappy": &snappy.Codec{Compression: snappy.FasterCompression},
	"lz4":    &compress.Lz4Codec,
	"zstd":   &compress.ZstdCodec,
}

// sender gives each broker one request at a time. It never lingers: what gathers during one round trip makes the next request.
type sender struct {
	options  *Options
	monitor  *Monitor
	topics   *topicSet
	records  *accumulator
	ids      *producerIDs
	outcomes outcomes
	codec    batch.Codec
	// work signals the goroutine of each broker.
	work map[string]*sync.Cond
	// A batch may go if its records are below both: the caller has released them, and the transaction has their partitions.
	released, enrolled uint64
}

func (s *sender) sendable(q *partitionQueue) bool {
	return len(q.batches) > 0 && q.leader != "" && !q.inFlight() && !q.blocked && q.topic.placing && q.endOfFirst() <= min(s.released, s.enrolled)
}

// wake has the queue's leader served, if the queue has something to send.
func (s *sender) wake(q *partitionQueue) {
	if !s.sendable(q) {
		return
	}
	if addr := q.leader; s.work[addr] == nil {
		s.work[addr] = sync.NewCond(s.monitor)
		s.monitor.Go(func(ctx context.Context) error { return s.serve(ctx, addr) })
	}
	s.work[q.leader].Signal()
}

func (s *sender) serve(ctx context.Context, addr string) error {
	defer context.AfterFunc(ctx, func() { s.monitor.Do(func() { s.work[addr].Signal() }) })()
	for ctx.Err() == nil {
		batches := s.collect(addr)
		if len(batches) == 0 {
			s.work[addr].Wait()
			continue
		}
		var response *produce.Response
		var failure error
		err := s.monitor.Unlocked(func() error {
			request, err := s.request(batches)
			if err == nil {
				response, failure = broker.Call[*produce.Response](ctx, s.options.Client, addr, request)
			}
			return err
		})
		if err == nil && ctx.Err() == nil {
			err = s.outcomes.apply(batches, response, failure)
		}
		if err != nil || ctx.Err() != nil {
			return err
		}
		for _, sent := range batches {
			// Its leader may have changed meanwhile.
			s.wake(sent.queue)
		}
		s.monitor.Broadcast()
	}
	return nil
}

// collect takes the first batch of each queue that the broker leads. The map's random order keeps that fair.
func (s *sender) collect(addr string) (batches []*inflightBatch) {
	s.records.limits = s.options.Limits.current(s.options.MaxRequestSize, time.Now())
	size := requestOverhead
	for q := range s.records.busy {
		if q.leader != addr || !s.prepare(q) {
			continue
		}
		if size += q.batches[0].Size() + partitionOverhead; size > s.records.limits.request && len(batches) > 0 {
			break
		}
		if q.closeFirst(); q.sent == nil {
			q.sent = &inflightBatch{queue: q, batch: q.batches[0], producer: *q.producer, sequence: q.sequence, floor: s.options.Topics.End(q.topic.name, q.partition)}
		}
		q.sent.awaited, batches = true, append(batches, q.sent)
	}
	return batches
}

// prepare readies a queue's first batch, and reports whether it can go now.
func (s *sender) prepare(q *partitionQueue) bool {
	for s.sendable(q) {
		switch {
		case q.sent != nil:
			return true
		case s.records.withdrawFromFirst(q) || s.records.fitFirst(q, s.codec):
			s.monitor.Broadcast()
		case s.ids.assign(q):
			return true
		default:
			s.topics.block(q)
		}
	}
	return false
}

// request runs without the lock.
func (s *sender) request(batches []*inflightBatch) (request *broker.ProduceRequest, err error) {
	request = &broker.ProduceRequest{Permit: s.permit}
	if s.options.Coordinator != nil {
		request.TransactionalID = s.options.Coordinator.id
	}
	slices.SortFunc(batches, func(a, b *inflightBatch) int { return strings.Compare(a.queue.topic.name, b.queue.topic.name) })
	now := time.Now()
	for i, sent := range batches {
		if sent.wire == nil {
			if sent.wire, err = sent.batch.Seal(sent.producer, sent.sequence, s.codec, now); err != nil {
				return nil, err
			}
		}
		if i == 0 || sent.queue.topic != batches[i-1].queue.topic {
			request.Topics = append(request.Topics, broker.ProduceTopic{Name: sent.queue.topic.name})
		}
		last := &request.Topics[len(request.Topics)-1]
		last.Partitions = append(last.Partitions, broker.ProducePartition{Index: sent.queue.partition, RecordSet: sent.wire})
	}
	return request, nil
}

func (s *sender) permit() error {
	if s.options.Permitted != nil && !s.options.Permitted() {
		return errNotPermitted
	}
	return nil
}
