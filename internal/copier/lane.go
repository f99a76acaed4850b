package copier

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/reader"
)

const (
	// batchBytes decides the process's memory, as a batch is copied twice on its way to the socket. Smaller ones cost Postgres more.
	batchBytes = 2 << 20
	pieceBytes = batchBytes / 4
	// laneBytes has room for the batch that is being stored, and for the next.
	laneBytes  = 2 * batchBytes
	lanePieces = 1024
	// recordOverhead is roughly what a record costs beyond its own bytes.
	recordOverhead = 200

	storeTimeout = time.Minute
	// finishTimeout lets a batch that is being stored finish, so that a rebalance repeats nothing.
	finishTimeout = 3 * time.Second
)

// lane stores the chunks of some partitions, in order, on a connection of its own.
// There is no linger: what gathers while one batch is stored is the next.
type lane struct {
	*copier
	pieces chan piece
	room   *semaphore.Weighted
	// db has no connection until the first batch.
	db writer
}

func (c *copier) newLane() *lane {
	return &lane{copier: c, pieces: make(chan piece, lanePieces), room: semaphore.NewWeighted(laneBytes)}
}

// piece is a chunk with its weight in bytes, which is capped so that a record larger than a lane can pass, alone.
type piece struct {
	reader.Chunk
	weight int64
}

// cutPiece splits about pieceBytes off a chunk's start.
func cutPiece(chunk reader.Chunk) (first piece, rest reader.Chunk) {
	count, weight := 0, 0
	for ; count < len(chunk.Records) && weight < pieceBytes; count++ {
		record := &chunk.Records[count]
		weight += recordOverhead + len(record.Key) + len(record.Value)
		for _, header := range record.Headers {
			weight += len(header.Name) + len(header.Value)
		}
	}
	first, rest = piece{chunk, min(int64(weight), laneBytes)}, chunk
	if first.Records, rest.Records = chunk.Records[:count], chunk.Records[count:]; len(rest.Records) > 0 {
		first.Next = rest.Records[0].Offset
	}
	return first, rest
}

// enqueue blocks while the lane is full.
func (l *lane) enqueue(ctx context.Context, chunk reader.Chunk) error {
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

// run tells stored how far each partition is in the database.
func (l *lane) run(ctx context.Context, stored func(reader.Offsets)) error {
	defer func() {
		if l.db.conn != nil {
			postgres.Close(l.db.conn)
		}
	}()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case first := <-l.pieces:
			batch, bytes := l.gather(first)
			if err := l.store(ctx, batch); err != nil {
				return err
			}
			l.room.Release(bytes)
			stored(batch.next)
		}
	}
	return context.Cause(ctx)
}

func (l *lane) gather(first piece) (b *batch, bytes int64) {
	chunks := []reader.Chunk{first.Chunk}
	for bytes = first.weight; bytes < batchBytes && len(l.pieces) > 0; {
		next := <-l.pieces
		chunks, bytes = append(chunks, next.Chunk), bytes+next.weight
	}
	return newBatch(l.cfg.Inbox, chunks...), bytes
}

func (l *lane) store(ctx context.Context, b *batch) (err error) {
	if l.db.conn == nil {
		if l.db.conn, err = l.connect(ctx); err != nil {
			return err
		}
	}
	storing, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(finishTimeout, cancel) })()

	if len(b.rejected.topics) > 0 {
		if err := b.storeRejected(storing, &l.db); err != nil {
			return err
		}
		l.metrics.rejected.Add(float64(len(b.rejected.topics)))
	}
	if len(b.events.ids) == 0 {
		return nil
	}
	fresh, err := b.storeEvents(storing, &l.db)
	if err == nil {
		l.metrics.copied.Add(float64(fresh))
		l.metrics.duplicates.Add(float64(len(b.events.ids) - fresh))
	}
	return err
}
