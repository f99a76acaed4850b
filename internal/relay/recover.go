package relay

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/monitor"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/store"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

var errNoGap = errors.New("the relay is not at a gap, so there is nothing to recover from")

// Recovery says what Recover did.
type Recovery struct {
	Gap string `json:"gap"`
	// Events counts those that it published or parked.
	Events uint64 `json:"events"`
}

// Recover takes a relay past a gap: by publishing what the table holds, or without it. The decision is stored first,
// so if Recover is interrupted, the next leader carries on with it.
func Recover(ctx context.Context, cfg *config.Config, backfill bool) (recovery Recovery, err error) {
	r := newRelay(cfg, monitor.NewState())
	defer r.kafka.Close()
	var ended *attempt
	err = r.attempt(ctx, func(a *attempt, ctx context.Context) error {
		gap, err := a.gapToRecover(ctx)
		if err != nil {
			return err
		}
		ended, recovery.Gap = a, gap.What
		return a.decide(ctx, gap, backfill)
	}, true)
	if ended != nil {
		recovery.Events = ended.out.events
	}
	return recovery, err
}

func (a *attempt) gapToRecover(ctx context.Context) (*Gap, error) {
	found, err := a.load(ctx)
	if err != nil || !found {
		return nil, cmp.Or(err, errNoGap)
	}
	gap, _, err := a.findGap(ctx)
	row := a.row.get()
	if err == nil && gap == nil && row.Mode == monitor.ModeStopped {
		gap = recordedGap(row)
	}
	if err != nil || gap == nil {
		return nil, cmp.Or(err, errNoGap)
	}
	return gap, nil
}

func (a *attempt) decide(ctx context.Context, gap *Gap, backfill bool) error {
	row := a.row.get()
	// The row keeps its word of the gap until the decision replaces it.
	if err := a.trustGuards(ctx); err != nil {
		return err
	}
	if err := a.waiveRemoved(ctx); err != nil {
		return err
	}
	a.row.setReport(store.Report{Mode: monitor.ModeConnecting})
	sameTable := a.proven() && row.Table == a.table.OID
	switch {
	case sameTable && gap.Restored:
		if err := a.restartPositions(ctx); err != nil || backfill {
			return err
		}
	case sameTable && backfill:
		return a.row.save(ctx, func(row *store.Checkpoint) { row.LSN = 0 })
	}
	// On a tracked table, going on from now skips rows that are there to be had, but so the operator has chosen.
	var kept *replication.Slot
	if !sameTable {
		var err error
		if kept, err = a.salvageSlot(ctx, gap, row); err != nil {
			return err
		}
	}
	if backfill {
		return a.begin(ctx, table.Everything, kept)
	}
	return a.begin(ctx, "", kept)
}

// salvageSlot keeps a slot that can still be read, so that no more is lost than the hole. It drops any other.
func (a *attempt) salvageSlot(ctx context.Context, gap *Gap, row *store.Checkpoint) (*replication.Slot, error) {
	slot, err := a.readSlot(ctx)
	if err != nil || !slot.Exists {
		return nil, err
	}
	if err := slot.CheckKind(); err != nil {
		return nil, err
	}
	fingerprint, err := a.ensurePublication(ctx)
	if err != nil {
		return nil, err
	}
	if !slot.Invalid && row.Reason != ReasonUnreadable && row.LSN != 0 && (gap.Restored || replication.SamePublication(row.Fingerprint, fingerprint)) {
		return &slot, nil
	}
	return nil, a.whenSlotIsFree(ctx, func() error { return a.dropSlot(ctx) })
}

// restartPositions relabels the rows of a restored table, whose old transaction ids overlap the new cluster's.
func (a *attempt) restartPositions(ctx context.Context) error {
	conn, err := postgres.Connect(ctx, a.cfg.Postgres, postgres.Settings{"synchronous_commit": "on"})
	if err != nil {
		return err
	}
	defer postgres.Close(conn)
	// The watch must not write the old row back over the new one.
	a.row.suspend()
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		rows, err := store.LoadAll(ctx, tx, a.table.OID)
		if err != nil {
			return err
		}
		sent := []string{"true"}
		for _, row := range rows {
			sent = append(sent, a.table.SentSQL(row.Snapshot, row.HighSeq))
			restart(row, a.server.SystemID)
			if _, err := store.Save(ctx, tx, row, store.Always); err != nil {
				return err
			}
			if err := store.TrustGuards(ctx, tx, row.Name, row.Table); err != nil {
				return err
			}
		}
		return a.table.Relabel(ctx, tx, strings.Join(sent, " AND "))
	})
	if err == nil {
		_, err = a.load(ctx)
	}
	return err
}

// restart sets a row to owe what Relabel marks as unsent. One with no snapshot yet also owes rows that predate the tracking.
func restart(row *store.Checkpoint, systemID int64) {
	if row.Snapshot.IsZero() {
		row.ScanTo, row.Backfill = checkpoint.Origin(), cmp.Or(row.Backfill, table.Everything)
	} else {
		row.Snapshot, row.ScanTo, row.Backfill = checkpoint.Origin(), checkpoint.Snapshot{}, ""
	}
	row.SystemID, row.LSN, row.Report = systemID, 0, store.Report{Mode: monitor.ModeConnecting}
	row.NewGeneration()
}
