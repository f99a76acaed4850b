package relay

import (
	"context"
	"errors"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/table"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
	"github.com/outbox-relay/outbox-relay/internal/telemetry/report"
)

// stallLimit is how long a page's query, and so its snapshot, may wait for room in the sink.
const stallLimit = 2 * time.Second

var errStalled = errors.New("the sink has no room")

// frontier is a snapshot whose rows are all confirmed, with a bound on their seq.
type frontier struct {
	snapshot checkpoint.Snapshot
	highSeq  int64
}

// scanner moves a frontier over a tracked table. Polling, backfill, healing and catching up are all this one scan.
type scanner struct {
	*attempt
	frontier
}

// resume finishes a scan that an earlier attempt stored. Another snapshot would give its rows in another order.
func (s *scanner) resume(ctx context.Context) error {
	row := s.row.get()
	s.frontier = frontier{row.Snapshot, row.HighSeq}
	if row.ScanTo.IsZero() {
		return nil
	}
	to := frontier{row.ScanTo, row.ScanHighSeq}
	// The write that stored the scan may not have reached a synchronous standby. This one waits for it.
	err := s.row.touch(ctx)
	switch {
	case err != nil:
	case row.Backfill != "":
		err = s.backfill(ctx, nil, "("+row.Backfill+"\n) AND "+s.table.SeenSQL(row.ScanTo))
	default:
		var scan *table.Scan
		if scan, err = s.reader.Scan(ctx, row.Snapshot, row.ScanTo, row.ScanProgress); err == nil {
			err = s.publishScan(ctx, scan)
		}
	}
	if err != nil {
		return err
	}
	s.frontier = to
	return s.settle(ctx)
}

// advance publishes the rows between the frontier and to, waits for Kafka, and reports whether there were any.
// The finished scan stays in the row until the next one, or settle, replaces it.
func (s *scanner) advance(ctx context.Context, to frontier) (found bool, err error) {
	if s.snapshot.Covers(to.snapshot) {
		return false, nil
	}
	var scan *table.Scan
	err = s.readTable(ctx, func(ctx context.Context) (err error) {
		if scan, err = s.reader.Scan(ctx, s.snapshot, to.snapshot, store.FromStart); err == nil && scan.Total > 0 {
			to.highSeq, err = s.reader.CheckOrder(ctx, s.snapshot, to.snapshot, to.highSeq)
		}
		return err
	})
	if err != nil {
		return false, err
	}
	if scan.Total > 0 {
		// This write also makes durable every commit that to sees, so that a crash cannot undo a published row.
		err = s.saveScanned(ctx, func(row *store.Checkpoint) {
			s.storeIn(row)
			row.ScanTo, row.ScanHighSeq, row.ScanProgress = to.snapshot, to.highSeq, store.FromStart
			row.NewGeneration()
		})
		if err == nil {
			err = s.publishScan(ctx, scan)
		}
	}
	if err == nil {
		s.frontier = frontier{to.snapshot, max(s.highSeq, to.highSeq)}
	}
	return scan.Total > 0, err
}

// readTable runs read, and lets status say so if that waits, as it does for a migration's lock.
func (s *scanner) readTable(ctx context.Context, read func(context.Context) error) error {
	return retry.WithBackground(ctx, read, func(ctx context.Context) error {
		if retry.Sleep(ctx, currentWithin) == nil {
			s.state.SetWaiting(telemetry.OnTable, "table "+s.table.Name.String()+", which is locked or slow to read")
			defer s.state.SetWaiting(telemetry.OnTable, "")
			<-ctx.Done()
		}
		return nil
	})
}

// storeIn never lowers the bound on seq, which covers the rows from before a restart of the sequence too.
func (f frontier) storeIn(row *store.Checkpoint) {
	row.Snapshot, row.HighSeq, row.ScanTo, row.Backfill = f.snapshot, max(row.HighSeq, f.highSeq), checkpoint.Snapshot{}, ""
}

// settle stores the frontier, if the row still shows a scan that has finished.
func (s *scanner) settle(ctx context.Context) error {
	if s.row.get().ScanTo.IsZero() {
		return nil
	}
	return s.saveScanned(ctx, s.storeIn)
}

// saveScanned stores what scans have found, unless the triggers may have let a row go before they looked.
func (s *scanner) saveScanned(ctx context.Context, change func(*store.Checkpoint)) error {
	saved, err := s.row.saveIf(ctx, store.StillGuarded, change)
	if err == nil && !saved {
		return untrackedGap(s.table)
	}
	return err
}

// publishScan returns nil once Kafka has confirmed the whole scan. It stores its progress on the way and at a stop.
func (s *scanner) publishScan(ctx context.Context, scan *table.Scan) error {
	progress := report.StartProgress("publishing from the table", scan.Total)
	defer progress.Finish()
	generation := s.row.get().Generation
	// Once markEvents are confirmed, so are the rows up to markSeq.
	markEvents, markSeq, markedAt := s.out.Taken(), scan.After, time.Now()
	for left := scan.Total; left > 0; {
		count, err := s.publishPage(ctx, scan, generation)
		if err != nil {
			return err
		}
		left -= int64(count)
		progress.Add(count)
		stopping := left > 0 && s.stopping.Err() != nil
		if stopping {
			if err := s.out.Flush(ctx); err != nil {
				return err
			}
			markSeq = scan.After
		}
		if stopping || time.Since(markedAt) >= watchInterval && s.out.Progress().Confirmed >= markEvents {
			if err := s.row.save(ctx, func(row *store.Checkpoint) { row.ScanProgress = markSeq }); err != nil {
				return err
			}
			markEvents, markSeq, markedAt = s.out.Taken(), scan.After, time.Now()
		}
		if stopping {
			return context.Cause(s.stopping)
		}
	}
	return s.out.Flush(ctx)
}

func (s *scanner) publishPage(ctx context.Context, scan *table.Scan, generation int64) (int, error) {
	if err := s.out.AwaitRoom(ctx); err != nil {
		return 0, err
	}
	defer s.out.Push()
	patience, cancel := context.WithTimeoutCause(ctx, stallLimit, errStalled)
	defer cancel()
	count, err := scan.Next(ctx, func(row *table.Row) error {
		return s.publish(patience, row.Values, row.Large, event.Origin{Committed: row.Created, Position: event.Position{Generation: generation, Ordinal: row.Seq}})
	})
	if errors.Is(err, errStalled) {
		err = nil
	}
	return count, err
}
