package inbox

import (
	"context"
	"fmt"
	"maps"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
)

const (
	// batchBytes decides the process's memory, as a batch is copied twice on its way to the socket. Smaller ones cost Postgres more.
	batchBytes = 2 << 20
	pieceBytes = batchBytes / 4
	// laneBytes has room for the batch that is being stored, and for the next.
	laneBytes  = 2 * batchBytes
	lanePieces = 1024
	// These are roughly what a record and a header cost beyond their own bytes.
	recordOverhead, headerOverhead = 160, 40

	// finishTimeout lets a batch that is being stored finish, so that a rebalance repeats nothing.
	finishTimeout = 3 * time.Second
)

// lane stores the chunks of some partitions, in order, on a connection of its own.
// There is no linger: what gathers while one batch is stored is the next.
type lane struct {
	*copier
	pieces chan piece
	room   *semaphore.Weighted
	db     *database
	// stored holds what the database must have for each of the lane's partitions, and identity what that belongs to.
	stored   consumer.Offsets
	identity consumer.Identity
}

func (c *copier) newLane() *lane {
	return &lane{copier: c, pieces: make(chan piece, lanePieces), room: semaphore.NewWeighted(laneBytes), db: c.newDatabase(), stored: consumer.Offsets{}}
}

// piece is a chunk with its weight in bytes, which is capped so that a record larger than a lane can pass, alone.
type piece struct {
	consumer.Chunk
	weight int64
}

// cutPiece splits about pieceBytes off a chunk's start.
func cutPiece(chunk consumer.Chunk) (first piece, rest consumer.Chunk) {
	count, weight := 0, 0
	for ; count < len(chunk.Records) && weight < pieceBytes; count++ {
		record := &chunk.Records[count]
		weight += recordOverhead + len(record.Key) + len(record.Value)
		for _, header := range record.Headers {
			weight += headerOverhead + len(header.Name) + len(header.Value)
		}
	}
	first, rest = piece{chunk, min(int64(weight), laneBytes)}, chunk
	if first.Records, rest.Records = chunk.Records[:count], chunk.Records[count:]; len(rest.Records) > 0 {
		first.Next = rest.Records[0].Offset
	}
	return first, rest
}

// enqueue blocks while the lane is full.
func (l *lane) enqueue(ctx context.Context, chunk consumer.Chunk) error {
	for {
		first, rest := cutPiece(chunk)
		if err := l.enqueuePiece(ctx, first); err != nil || len(rest.Records) == 0 {
			return err
		}
		chunk = rest
	}
}

func (l *lane) enqueuePiece(ctx context.Context, p piece) error {
	if err := l.room.Acquire(ctx, p.weight); err != nil {
		return err
	}
	select {
	case l.pieces <- p:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// run tells report how far each partition is in the database.
func (l *lane) run(ctx context.Context, report func(consumer.Offsets)) error {
	checks := time.NewTicker(upkeepInterval)
	defer checks.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-checks.C:
			if err := l.checkOffsets(ctx); err != nil {
				return err
			}
		case first := <-l.pieces:
			batch, bytes := l.gather(first)
			if err := l.store(ctx, batch); err != nil {
				return err
			}
			l.room.Release(bytes)
			maps.Copy(l.stored, batch.next)
			report(batch.next)
		}
	}
	return context.Cause(ctx)
}

// checkOffsets notices a restore of a partition that gets no record.
func (l *lane) checkOffsets(ctx context.Context) error {
	stored, err := l.db.offsets(ctx, l.identity.ClusterID)
	if err != nil {
		return err
	}
	for p, expected := range l.stored {
		if row, found := stored.rows[p]; !found || row.next != expected {
			return fmt.Errorf("%s: %w", p, errOffsetsMoved)
		}
	}
	return nil
}

func (l *lane) gather(first piece) (b *batch, bytes int64) {
	chunks := []consumer.Chunk{first.Chunk}
	for bytes = first.weight; bytes < batchBytes && len(l.pieces) > 0; {
		next := <-l.pieces
		chunks, bytes = append(chunks, next.Chunk), bytes+next.weight
	}
	return newBatch(l.cfg.Inbox, chunks...), bytes
}

func (l *lane) store(ctx context.Context, b *batch) error {
	if err := l.db.open(ctx); err != nil {
		return err
	}
	storing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(finishTimeout, cancel) })()
	return l.db.do(storing, func(ctx context.Context) error { return l.write(ctx, b) })
}

// write stores the rejected records first: that may be repeated, and the offsets pass them with the events.
func (l *lane) write(ctx context.Context, b *batch) error {
	if len(b.rejected.topics) > 0 {
		if err := b.storeRejected(ctx, &l.db.writer); err != nil {
			return err
		}
		l.metrics.rejected.Add(float64(len(b.rejected.topics)))
	}
	offsets := newMoves(l.identity)
	for p, next := range b.next {
		offsets.add(p, new(l.stored[p]), next)
	}
	fresh, err := b.storeEvents(ctx, &l.db.writer, offsets)
	if err == nil {
		l.metrics.copied.Add(float64(fresh))
		l.metrics.duplicates.Add(float64(len(b.events.ids) - fresh))
	}
	return err
}
