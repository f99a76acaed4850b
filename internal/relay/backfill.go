package relay

import (
	"context"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/table"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
	"github.com/outbox-relay/outbox-relay/internal/telemetry/report"
)

// backfill publishes rows that no snapshot tracks, and waits for Kafka to confirm them. They are those of the listing or,
// with none, those that meet the condition now. It keeps no progress: after a stop, it starts again.
func (a *attempt) backfill(ctx context.Context, listing *table.Listing, condition string) error {
	ctx, cancel := a.untilStopping(ctx)
	defer cancel()
	if listing == nil {
		var err error
		if listing, err = a.listNow(ctx, condition); err != nil {
			return err
		}
	}
	if listing.Total > 0 {
		// Storing also makes durable every commit that the listing sees.
		if err := a.announce(ctx, telemetry.ModeBackfill, "", ""); err != nil {
			return err
		}
	}
	progress := report.StartProgress("backfill", listing.Total)
	defer progress.Finish()
	for {
		count, err := listing.Next(ctx, func(row *table.Row) error {
			return a.publish(ctx, row.Values, row.Large, event.Origin{Committed: row.Created})
		})
		if err != nil {
			return err
		}
		if count == 0 {
			return a.out.Flush(ctx)
		}
		a.out.Push()
		progress.Add(count)
	}
}

// listNow heeds the receipts where no slot has the rows that have left the table.
func (a *attempt) listNow(ctx context.Context, condition string) (*table.Listing, error) {
	reader, err := a.openReader(ctx)
	if err == nil {
		_, err = a.awaitVisible(ctx, a.row.get().ScanTo)
	}
	switch {
	case err != nil:
		return nil, err
	case a.proven():
		return reader.ListOwed(ctx, condition)
	default:
		return reader.List(ctx, condition, "")
	}
}

// awaitVisible waits until queries see all that the snapshot does, and returns a bound on its rows' seq.
// A slot's snapshot is ahead of them while a commit waits for a synchronous standby.
func (a *attempt) awaitVisible(ctx context.Context, snapshot checkpoint.Snapshot) (highSeq int64, err error) {
	ctx, cancel := a.untilStopping(ctx)
	defer cancel()
	for {
		now, highSeq, err := a.reader.Snapshot(ctx)
		if err != nil || now.Covers(snapshot) {
			return highSeq, err
		}
		if err := retry.Sleep(ctx, slotPoll); err != nil {
			return 0, err
		}
		// A snapshot's xmax moves only when some transaction ends, and those that a slot's sees may have left no trace.
		if now.Xmax < snapshot.Xmax {
			if err := a.row.touch(ctx); err != nil {
				return 0, err
			}
		}
	}
}
