package producer

import (
	"errors"
	"fmt"

	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
)

// partitionQueue holds the batches of one partition. Only the first is ever in flight, so nothing overtakes a failure.
type partitionQueue struct {
	topic     *topic
	partition int32
	leader    string
	// blocked lasts from a failure until fresh metadata.
	blocked bool

	batches []*batch.Batch
	// filling is the last batch, while it may still grow. sizeHint follows the sizes of the recent ones.
	filling  *batch.Batch
	sizeHint int
	// The records below offerBelow were queued behind a rejected one, so the listener may want to withdraw them.
	offerBelow uint64

	// producer is nil until the queue has an id. sequence is that of the first batch.
	producer *batch.Producer
	sequence int32
	// sent is the first batch from its first send on.
	sent *inflightBatch
}

// inflightBatch is a batch that has its sequence numbers. A retry sends the same bytes.
type inflightBatch struct {
	queue    *partitionQueue
	batch    *batch.Batch
	producer batch.Producer
	sequence int32
	// While awaited is set, a request carries the batch, and its goroutine uses wire without the lock.
	awaited bool
	wire    []byte
	// floor is an offset that the partition had reached before the first send.
	floor int64
	// maybeWritten is set once a send has ended without a clear answer.
	maybeWritten bool
	// unanswered counts the requests in a row that carried the batch and got no answer.
	unanswered int
}

func (q *partitionQueue) String() string     { return fmt.Sprintf("%s/%d", q.topic.name, q.partition) }
func (q *partitionQueue) inFlight() bool     { return q.sent != nil && q.sent.awaited }
func (q *partitionQueue) first() batch.Entry { return q.batches[0].Entries()[0] }
func (q *partitionQueue) endOfFirst() uint64 { return endOf(q.batches[0]) }

// endOf returns the ordinal after a batch's last.
func endOf(b *batch.Batch) uint64 { return b.Entries()[len(b.Entries())-1].Ordinal + 1 }

// close stops the last batch from growing. Records without a key then move on to the next partition.
func (q *partitionQueue) close() {
	q.sizeHint, q.filling = max(q.filling.Size(), q.sizeHint*3/4), nil
	if t := q.topic; q != t.unplaced && int(q.partition) == t.sticky%len(t.queues) {
		t.sticky = int(q.partition) + 1
	}
}

func (q *partitionQueue) closeFirst() {
	if q.batches[0] == q.filling {
		q.close()
	}
}

// producerIDs gives the queues the ids under which they count their sequences from 0.
type producerIDs struct {
	// newest is nil if the refresher must fetch one.
	newest *batch.Producer
	// A transaction has one id, so it fails where another is needed.
	transactional bool
}

// assign reports whether the queue has an id.
func (p *producerIDs) assign(q *partitionQueue) bool {
	if q.producer == nil {
		q.producer, q.sequence = p.newest, 0
	}
	return q.producer != nil
}

// renew has the queue start again under an id that it has never used.
func (p *producerIDs) renew(q *partitionQueue, why error) error {
	if p.transactional {
		return fmt.Errorf("the Kafka transaction cannot go on at %s: %w", q, why)
	}
	if p.newest == q.producer {
		p.newest = nil
	}
	q.producer, q.sent = nil, nil
	return nil
}

// abandon frees the sequence of the sent batch for other bytes. If the old bytes may have been written,
// the broker would take the new ones for their duplicate and drop them, so the queue needs a new id.
func (p *producerIDs) abandon(q *partitionQueue) error {
	if q.sent.maybeWritten {
		return p.renew(q, errors.New("a batch of unknown fate must be regrouped"))
	}
	q.sent = nil
	return nil
}
