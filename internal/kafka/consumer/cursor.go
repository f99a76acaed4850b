package consumer

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/segmentio/kafka-go/protocol/fetch"
)

// chunkBytes ends a chunk early when its records have decompressed to much more than they took on the wire.
const chunkBytes = 2 << 20

// cursor is where the reading of a partition stands.
type cursor struct {
	Partition
	next int64
}

// advance hands over the committed records of a result in chunks, and moves the cursor past each one that is taken.
// What comes before an unreadable batch is handed over too.
func (at *cursor) advance(result fetched, deliver func(Chunk) error) error {
	chunk, size := Chunk{Partition: at.Partition, Next: at.next}, 0
	flush := func() error {
		if chunk.Next <= at.next {
			return nil
		}
		if err := deliver(chunk); err != nil {
			return err
		}
		at.next, chunk.Records, size = chunk.Next, nil, 0
		return nil
	}
	for added, unreadable := range chunk.fill(result) {
		if size += added; size < chunkBytes && unreadable == nil {
			continue
		}
		if err := flush(); err != nil {
			return err
		}
		if unreadable != nil {
			return fmt.Errorf("%s at offset %d: %w", at.Partition, at.next, unreadable)
		}
	}
	return flush()
}

// fill adds a result's records to the chunk a part at a time, and yields the size of each part. An error ends it.
func (c *Chunk) fill(result fetched) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		aborts := newAborts(result.Aborted)
		for data := result.Batches; ; {
			batch, rest, err := cutBatch(data)
			if batch == nil {
				yield(0, err)
				return
			}
			if data = rest; aborts.committed(batch) {
				if len(result.Aborted) > 0 {
					// A few committed records must not keep a response full of aborted ones in memory.
					batch = slices.Clone(batch)
				}
				for part, err := range batch.parts() {
					if err == nil {
						err = c.add(batch, part)
					}
					if !yield(len(part.bytes), err) || err != nil {
						return
					}
				}
			}
			c.Next = max(c.Next, batch.lastOffset()+1)
		}
	}
}

func (c *Chunk) add(b batch, p part) error {
	records, err := b.appendRecords(c.Records, p, c.Next)
	if err == nil && len(records) > 0 {
		c.Records, c.Next = records, max(c.Next, records[len(records)-1].Offset+1)
	}
	return err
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
