package relay

import (
	"cmp"
	"context"
	"math"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/table"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// orderInDoubt reports whether the unsent rows need new numbers. Numbers that are published stay, unless they may collide.
func (a *attempt) orderInDoubt(gap *Gap) bool {
	altered := gap.Kind != checkpoint.GapCopied && sequenceAltered(a.table, a.row.get())
	return altered && !a.table.PublishesSeq() || gap.Kind == checkpoint.GapSequenceRewound
}

// sawUnfitSequence reports whether a relay has stopped at a sequence with a cache, or one that counts down or cycles.
// Its layout then names no version of the sequence.
func sawUnfitSequence(row *store.Checkpoint) bool {
	return row.GapKind == checkpoint.GapSequenceAltered && row.Layout.Sequence.Xmin == 0
}

// noteUnfitSequence leaves word for sawUnfitSequence, as the catalog shows nothing once the sequence is repaired.
// The next attempt makes up for a failure.
func (a *attempt) noteUnfitSequence(ctx context.Context, gap *Gap) {
	if gap.Kind != checkpoint.GapSequenceAltered || !a.table.OnlySequenceUnfit() {
		return
	}
	if layout := a.row.get().Layout; layout.Sequence.Xmin != 0 {
		layout.Sequence.Xmin = 0
		_ = a.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			return store.SaveLayout(ctx, conn, a.cfg.Name, layout)
		})
	}
}

// reorder renumbers the rows that any relay on the table has yet to send, and so mends the order for all of them.
func (a *attempt) reorder(ctx context.Context, tx pgx.Tx, unsound bool) error {
	rows, err := store.LoadAll(ctx, tx, a.table.OID)
	if err != nil {
		return err
	}
	confirmed := checkpoint.Snapshot{Xmax: math.MaxInt64}
	for _, row := range rows {
		switch {
		case !row.Snapshot.IsZero():
			confirmed = confirmed.Intersect(row.Snapshot)
		case row.FollowsTable():
			confirmed = confirmed.Intersect(row.ScanTo)
		}
	}
	if err := a.table.Reorder(ctx, tx, confirmed, unsound); err != nil {
		return err
	}
	return store.TrustSequence(ctx, tx, a.table.OID, a.table.Sequence)
}

// rewrite changes the table and the checkpoints in one transaction, and then reads both afresh.
func (a *attempt) rewrite(ctx context.Context, change func(context.Context, pgx.Tx) error) error {
	a.looking.Lock()
	defer a.looking.Unlock()
	// It may take longer than the lock's session can spare.
	conn, err := postgres.Connect(ctx, a.cfg.Postgres, postgres.Settings{"synchronous_commit": "on"})
	if err != nil {
		return err
	}
	defer postgres.Close(conn)
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return change(ctx, tx) })
	if err == nil {
		a.closeReader()
		err = a.session.Do(ctx, a.inspect)
	}
	if err == nil {
		_, err = a.load(ctx)
	}
	return err
}

// decideRestored is decide for a tracked table in another cluster.
func (a *attempt) decideRestored(ctx context.Context, backfill bool, recovery *Recovery) error {
	if err := a.waiveRemoved(ctx); err != nil {
		return err
	}
	err := a.rewrite(ctx, func(ctx context.Context, tx pgx.Tx) error {
		guessed, err := a.restartPositions(ctx, tx)
		recovery.OrderGuessed = backfill && guessed
		return err
	})
	switch {
	case err != nil:
		return err
	case backfill:
		return a.row.saveLayout(ctx, a.table.Layout())
	default:
		return a.begin(ctx, "", nil)
	}
}

// restartPositions relabels the rows of a restored table, whose old transaction ids overlap the new cluster's.
// It reports whether their order is a guess.
func (a *attempt) restartPositions(ctx context.Context, tx pgx.Tx) (guessed bool, err error) {
	rows, err := store.LoadAll(ctx, tx, a.table.OID)
	if err != nil {
		return false, err
	}
	newcomers, err := a.table.FindNewcomers(ctx, tx)
	if err != nil {
		return false, err
	}
	sent, highSeq := []string{newcomers.NoneSQL()}, int64(0)
	for _, row := range rows {
		sent, highSeq = append(sent, a.table.SentSQL(row.Snapshot, row.HighSeq)), max(highSeq, row.HighSeq)
		restart(row, a.server.SystemID)
		if _, err := store.Save(ctx, tx, row, store.Always); err != nil {
			return false, err
		}
		if err := store.TrustGuards(ctx, tx, row.Name, row.Table); err != nil {
			return false, err
		}
		if err := store.SaveLayout(ctx, tx, row.Name, checkpoint.Layout{}); err != nil {
			return false, err
		}
	}
	if guessed, err = a.table.MendSequence(ctx, tx, newcomers, highSeq); err != nil {
		return false, err
	}
	return guessed, a.table.Relabel(ctx, tx, strings.Join(sent, " AND "))
}

// restart sets a row to owe what Relabel marks as unsent. One with no snapshot yet also owes rows that predate the tracking.
func restart(row *store.Checkpoint, systemID int64) {
	if row.Snapshot.IsZero() {
		row.ScanTo, row.Backfill = checkpoint.Origin(), cmp.Or(row.Backfill, table.Everything)
	} else {
		row.Snapshot, row.ScanTo, row.Backfill = checkpoint.Origin(), checkpoint.Snapshot{}, ""
	}
	row.SystemID, row.LSN, row.Report = systemID, 0, store.Report{Mode: telemetry.ModeConnecting}
	row.NewGeneration()
}
