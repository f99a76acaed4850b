package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/segmentio/kafka-go/protocol/fetch"
)

// chunkBytes ends a chunk early when its records have decompressed to much more than they took on the wire.
const chunkBytes = 2 << 20

// cursor is the next offset to fetch from a partition.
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
	unreadable := eachCommitted(result, &chunk.Next, func(record Record, encodedSize int) error {
		if chunk.Records == nil {
			chunk.Records = make([]Record, 0, min(len(result.Batches)/encodedSize+1, 4096))
		}
		chunk.Records = append(chunk.Records, record)
		if size += encodedSize; size < chunkBytes {
			return nil
		}
		return flush()
	})
	if unreadable != nil && !errors.Is(unreadable, ErrUnreadable) {
		return unreadable
	}
	if err := flush(); err != nil || unreadable == nil {
		return err
	}
	return fmt.Errorf("%s at offset %d: %w", at.Partition, at.next, unreadable)
}

// eachCommitted visits a result's committed records from the offset *next on, and keeps *next past all that it has read.
func eachCommitted(result fetched, next *int64, visit func(record Record, size int) error) error {
	// aborting holds the producers that are between the start of an aborted transaction and its marker.
	aborted, aborting := result.Aborted, map[int64]bool{}
	slices.SortFunc(aborted, func(a, b fetch.ResponseTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	visitNew := func(record Record, size int) error {
		if record.Offset < *next {
			return nil
		}
		*next = record.Offset + 1
		return visit(record, size)
	}
	b, rest, err := cutBatch(result.Batches)
	for ; b != nil; b, rest, err = cutBatch(rest) {
		for ; len(aborted) > 0 && aborted[0].FirstOffset <= b.lastOffset(); aborted = aborted[1:] {
			aborting[aborted[0].ProducerID] = true
		}
		switch {
		case b.attributes().Control():
			delete(aborting, b.ProducerID)
		case !b.attributes().Transactional() || !aborting[b.ProducerID]:
			if len(result.Aborted) > 0 {
				// A few committed records must not keep a response full of aborted ones in memory.
				b.Records = slices.Clone(b.Records)
			}
			if err := b.eachRecord(visitNew); err != nil {
				return err
			}
		}
		*next = max(*next, b.lastOffset()+1)
	}
	return err
}
