package copier

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/semaphore"

	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/reader"
)

const (
	laneBytes  = 8 << 20
	laneChunks = 1024
	batchBytes = 2 << 20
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
	chunks chan reader.Chunk
	room   *semaphore.Weighted
	conn   *pgx.Conn
}

func (c *copier) newLane() *lane {
	return &lane{copier: c, chunks: make(chan reader.Chunk, laneChunks), room: semaphore.NewWeighted(laneBytes)}
}

// weight is capped so that a chunk larger than a lane can pass, alone.
func weight(chunk reader.Chunk) (bytes int64) {
	for i := range chunk.Records {
		record := &chunk.Records[i]
		bytes += int64(recordOverhead + len(record.Key) + len(record.Value))
		for _, header := range record.Headers {
			bytes += int64(len(header.Name) + len(header.Value))
		}
	}
	return min(bytes, laneBytes)
}

// enqueue blocks while the lane is full.
func (l *lane) enqueue(ctx context.Context, chunk reader.Chunk) error {
	if err := l.room.Acquire(ctx, weight(chunk)); err != nil {
		return err
	}
	select {
	case l.chunks <- chunk:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// run tells stored how far each partition is in the database.
func (l *lane) run(ctx context.Context, stored func(reader.Offsets)) error {
	defer func() {
		if l.conn != nil {
			postgres.Close(l.conn)
		}
	}()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case first := <-l.chunks:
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

func (l *lane) gather(chunk reader.Chunk) (b *batch, bytes int64) {
	b = newBatch(l.cfg.Inbox)
	for {
		b.add(chunk)
		if bytes += weight(chunk); bytes >= batchBytes || len(l.chunks) == 0 {
			return b, bytes
		}
		chunk = <-l.chunks
	}
}

func (l *lane) store(ctx context.Context, b *batch) (err error) {
	if l.conn == nil {
		if l.conn, err = l.connect(ctx); err != nil {
			return err
		}
	}
	storing, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(finishTimeout, cancel) })()

	if len(b.rejected.topics) > 0 {
		if err := b.storeRejected(storing, l.conn); err != nil {
			return err
		}
		l.metrics.rejected.Add(float64(len(b.rejected.topics)))
	}
	if len(b.events.ids) == 0 {
		return nil
	}
	fresh, err := b.storeEvents(storing, l.conn)
	if err == nil {
		l.metrics.copied.Add(float64(fresh))
		l.metrics.duplicates.Add(float64(len(b.events.ids) - fresh))
	}
	return err
}
