package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/compress/snappy"
	"github.com/segmentio/kafka-go/protocol/produce"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
)

// These bound what a request adds to its batches: once, and for each partition with its topic's name.
const requestOverhead, partitionOverhead = 1 << 10, 272

var errLeaseLapsed = errors.New("another replica may lead by now")

var codecs = map[string]batch.Codec{
	"gzip":   &compress.GzipCodec,
	"snappy": &snappy.Codec{Compression: snappy.FasterCompression},
	"lz4":    &compress.Lz4Codec,
	"zstd":   &compress.ZstdCodec,
}

// shipment is one lane's batch in a request. The sender reads it without the lock.
type shipment struct {
	lane     *lane
	batch    *batch.Batch
	producer batch.Producer
	sequence int32
	wire     []byte
}

// push wakes whoever has work to do.
func (s *Sink) push() {
	for l := range s.busy {
		s.wakeSender(l)
	}
	s.announce()
}

func (s *Sink) sendable(l *lane) bool {
	return len(l.batches) > 0 && l.leader != "" && !l.inFlight && !l.blocked && l.topic.placing && !s.unreleased(l) &&
		(s.options.transactions == nil || l.first().Ordinal < s.sendBelow)
}

func (s *Sink) wakeSender(l *lane) {
	if s.unreleased(l) {
		s.releaseWake.signal()
	}
	if !s.sendable(l) {
		return
	}
	addr := l.leader
	sender := s.senders[addr]
	if sender == nil {
		sender = newWake()
		s.senders[addr] = sender
		s.spawn(func(ctx context.Context) error { return s.sendTo(ctx, addr, sender) })
	}
	sender.signal()
}

// sendTo serves one broker. It never lingers: what gathers during one round trip makes the next request.
func (s *Sink) sendTo(ctx context.Context, addr string, work wake) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var shipments []shipment
	for ctx.Err() == nil {
		clear(shipments)
		var err error
		if shipments = s.collect(addr, shipments[:0]); len(shipments) > 0 {
			err = s.ship(ctx, addr, shipments)
		} else {
			err = s.unlocked(func() error { return work.wait(ctx) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// collect takes the first batch of each lane that the broker leads. The map's random order keeps that fair.
func (s *Sink) collect(addr string, shipments []shipment) []shipment {
	s.readLimits()
	size := requestOverhead
	for l := range s.busy {
		if l.leader != addr || !s.prepare(l) {
			continue
		}
		first := l.batches[0]
		if size += first.Size() + partitionOverhead; size > s.requestLimit && len(shipments) > 0 {
			break
		}
		l.closeFirst()
		if l.wire == nil {
			l.floor = s.options.Topics.End(l.topic.name, l.partition)
		}
		l.inFlight = true
		shipments = append(shipments, shipment{l, first, *l.producer, l.sequence, l.wire})
	}
	return shipments
}

func (s *Sink) readLimits() {
	s.requestLimit, s.recordLimit = s.options.Limits.sizes(int(s.options.Kafka.MaxRequestSize), time.Now())
}

// prepare readies a lane's first batch, and reports whether it can go now.
func (s *Sink) prepare(l *lane) bool {
	if !s.sendable(l) {
		return false
	}
	if l.wire != nil {
		return true
	}
	for s.sweepFirst(l) || s.fitFirst(l) {
		if !s.sendable(l) {
			// The batch that is first now may have to wait for a standby.
			s.wakeSender(l)
			return false
		}
	}
	if l.producer == nil {
		l.producer, l.sequence = s.producer, 0
	}
	if l.producer == nil {
		s.block(l)
	}
	return l.producer != nil
}

// fitFirst splits a batch that was filled before its limit was known, or refuses a record that no request can carry.
// It reports whether it did either.
func (s *Sink) fitFirst(l *lane) bool {
	count, size := len(l.batches[0].Entries()), l.batches[0].Size()
	switch {
	case count > 1 && size > s.batchLimit(l):
		s.regroupFirst(l, count, keepAll)
	case count == 1 && s.recordLimit > 0 && size > smallestLimit/2 && s.sealedSize(l.batches[0]) >= s.recordLimit:
		s.refuseUnsent(l, cause{reason: event.TooLarge, detail: fmt.Sprintf(
			"the broker hangs up on a request of %d bytes: raise its socket.request.max.bytes and the topic's max.message.bytes", s.recordLimit)})
		s.announce()
	default:
		return false
	}
	return true
}

// sealedSize is the batch's size after compression. If that fails, so does sending it.
func (s *Sink) sealedSize(b *batch.Batch) int {
	wire, _ := b.Seal(batch.Producer{}, 0, s.codec, time.Now())
	return len(wire)
}

func (s *Sink) ship(ctx context.Context, addr string, shipments []shipment) error {
	var response *produce.Response
	var sendErr error
	err := s.unlocked(func() error {
		request, err := s.request(shipments)
		if err == nil {
			response, sendErr = broker.Call[*produce.Response](ctx, s.options.Client, addr, request)
		}
		return err
	})
	if err != nil || ctx.Err() != nil {
		return err
	}
	for _, sent := range shipments {
		sent.lane.wire = sent.wire
	}
	return s.settle(shipments, response, sendErr)
}

func (s *Sink) request(shipments []shipment) (*broker.ProduceRequest, error) {
	request := &broker.ProduceRequest{Permit: s.checkLease}
	if s.options.transactions != nil {
		request.TransactionalID = s.options.transactions.id
	}
	slices.SortFunc(shipments, func(a, b shipment) int { return strings.Compare(a.lane.topic.name, b.lane.topic.name) })
	now := time.Now()
	for i := range shipments {
		sent := &shipments[i]
		if sent.wire == nil {
			var err error
			if sent.wire, err = sent.batch.Seal(sent.producer, sent.sequence, s.codec, now); err != nil {
				return nil, err
			}
		}
		if i == 0 || sent.lane.topic != shipments[i-1].lane.topic {
			request.Topics = append(request.Topics, broker.ProduceTopic{Name: sent.lane.topic.name})
		}
		last := &request.Topics[len(request.Topics)-1]
		last.Partitions = append(last.Partitions, broker.ProducePartition{Index: sent.lane.partition, RecordSet: sent.wire})
	}
	return request, nil
}

// checkLease keeps a leader that was frozen past a takeover from sending old events after its successor's newer ones.
func (s *Sink) checkLease() error {
	if s.options.Leased != nil && !s.options.Leased() {
		return errLeaseLapsed
	}
	return nil
}
