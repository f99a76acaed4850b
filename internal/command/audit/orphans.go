package audit

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
)

// A batch of suspects is looked up in the table once it has this many, or their ids take this many bytes.
const suspectBatch, suspectBytes = 10_000, 4 << 20

// orphans finds the events that Kafka holds and the table lacks, as it does once a failover has lost their transaction.
// A record does not name its transaction, so it counts only if it is too new for its row to have been deleted for its age.
type orphans struct {
	*comparison
	// strays are the records for which no row of the range was read.
	strays *sorter
	// earliest is the time of the first record that has a row, or zero.
	earliest int64
}

// each visits the orphans of a range, in the order of their partitions.
func (o *orphans) each(ctx context.Context, within Range, visit func(entry) error) error {
	var after int64
	var batch []entry
	until, known := millis(within.Until), false
	err := o.strays.each(func(e entry) (err error) {
		if !known {
			if after, err = o.completeAfter(ctx, within); err != nil {
				return err
			}
			known = true
		}
		if e.time <= after || until != 0 && e.time >= until {
			return nil
		}
		if len(batch) == suspectBatch || len(batch) > 0 && (batch[0].topic != e.topic || batch[0].partition != e.partition) {
			err, batch = o.examine(ctx, batch, visit), batch[:0]
		}
		batch = append(batch, e)
		return err
	})
	if err != nil || len(batch) == 0 {
		return err
	}
	return o.examine(ctx, batch, visit)
}

// completeAfter returns the time after which every record of the range should still have its row.
func (o *orphans) completeAfter(ctx context.Context, within Range) (int64, error) {
	after := o.earliest
	if after == 0 {
		after = always
	}
	if !within.Since.IsZero() {
		var older bool
		err := o.conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+o.table.SQL()+" WHERE "+o.table.CreatedInSQL(time.Time{}, within.Since)+")").Scan(&older)
		if err != nil {
			return 0, store.Explain(err, "read table "+o.table.Name.String())
		}
		if older || after < millis(within.Since) {
			after = millis(within.Since)
		}
	}
	// Retention does not delete in the order of age.
	if retention := o.cfg.Outbox.Retention; retention > 0 {
		after = max(after, millis(time.Now().Add(longTransaction-retention)))
	}
	return after, nil
}

// examine reads the records of one partition again for their ids, which their entries lack to keep the sorting small.
func (o *orphans) examine(ctx context.Context, batch []entry, visit func(entry) error) error {
	column, _ := o.table.Column(o.cfg.Outbox.Columns.ID)
	partition := o.topics[batch[0].topic].logs[batch[0].partition].Partition
	suspects, size := map[string]entry{}, 0
	err := consumer.Range(ctx, o.kafka, partition, batch[0].offset, batch[len(batch)-1].offset+1, func(r *consumer.Record) error {
		for len(batch) > 0 && batch[0].offset < r.Offset {
			batch = batch[1:]
		}
		if len(batch) == 0 || batch[0].offset != r.Offset {
			return nil
		}
		// An id that the column cannot hold is another producer's.
		header := r.Header(o.cfg.Outbox.IDHeader)
		if id, err := column.Canonical(string(header)); err == nil && utf8.Valid(header) && bytes.IndexByte(header, 0) < 0 {
			suspects[id], size = batch[0], size+len(id)
		}
		if size < suspectBytes {
			return nil
		}
		size = 0
		return o.lookUp(ctx, suspects, visit)
	})
	if err != nil {
		return err
	}
	return o.lookUp(ctx, suspects, visit)
}

// lookUp empties suspects, and visits those that the whole table lacks. Others have a row outside the range, or a very new one.
func (o *orphans) lookUp(ctx context.Context, suspects map[string]entry, visit func(entry) error) error {
	if len(suspects) == 0 {
		return nil
	}
	defer clear(suspects)
	column, _ := o.table.Column(o.cfg.Outbox.Columns.ID)
	err := o.readRows(ctx, column.MayBeSQL(slices.Collect(maps.Keys(suspects))...), func(r row) error {
		delete(suspects, string(r.ID()))
		return nil
	})
	if err != nil {
		return err
	}
	lacked := make([]entry, 0, len(suspects))
	for id, e := range suspects {
		e.id, e.verdict = id, Published
		lacked = append(lacked, e)
	}
	for _, e := range byPlace.sorted(lacked) {
		if err := visit(*e.entry); err != nil {
			return err
		}
	}
	return nil
}
