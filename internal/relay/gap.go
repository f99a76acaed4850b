package relay

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/monitor"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/store"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

// The reasons for a mode other than the one asked for, as the mode metric and status show them.
const (
	ReasonGap          = "gap"
	ReasonEntering     = "entering_stream"
	ReasonWALBudget    = "wal_budget"
	ReasonCannotStream = "cannot_stream"
	// ReasonUnreadable is a gap that the slot can never get past. It shows in the checkpoint row only.
	ReasonUnreadable = "slot_unreadable"
	// ReasonUntracked is a gap that stays although the tracking returns. It too shows in the row only.
	ReasonUntracked = "tracking_lost"
)

const gapAdvice = ": run `outbox-relay recover --backfill` to publish what the table holds, or `recover --accept-loss` to go on without it"

// Gap is a sign that events may have been skipped, whoever caused it.
type Gap struct {
	What string
	// Restored is set if the database is in another cluster than the one that the checkpoint was stored in.
	Restored bool
	// Reason is ReasonUnreadable, ReasonUntracked or empty.
	Reason string
}

func (g *Gap) Error() string {
	return g.What + gapAdvice
}

func gapf(format string, args ...any) *Gap { return &Gap{What: fmt.Sprintf(format, args...)} }

// identityGap finds what makes the stored positions meaningless. No table heals it.
func identityGap(row *store.Checkpoint, server postgres.Server, t *table.Table, now checkpoint.Snapshot) *Gap {
	switch {
	case row.SystemID != server.SystemID, row.Snapshot.Xmax > now.Xmax:
		return &Gap{What: "the database was restored or upgraded into another cluster, where the stored positions mean nothing", Restored: true}
	case row.Table != t.OID:
		return gapf("%s is not the table that relay %s has read so far, which may have held unsent events", t.Name, row.Name)
	case untracked(row, t), row.Reason == ReasonUntracked:
		gap := gapf("%s has lost its tracking while there was no slot to stand in for it (`init --track` puts it back)", t.Name)
		gap.Reason = ReasonUntracked
		return gap
	default:
		return nil
	}
}

func untracked(row *store.Checkpoint, t *table.Table) bool {
	return row.FollowsTable() && !t.Tracked && row.LSN == 0
}

// slotGap finds what breaks the stream that the row was in step with.
func slotGap(row *store.Checkpoint, slot replication.Slot, fingerprint string) *Gap {
	switch {
	case !slot.Exists:
		return gapf("slot %s is gone: it was dropped, or did not survive a failover", slot.Name)
	case slot.Invalid:
		return gapf("slot %s was invalidated by Postgres, as when it exceeds max_slot_wal_keep_size", slot.Name)
	case slot.Confirmed > row.LSN:
		return gapf("slot %s is at %s, ahead of the checkpoint at %s: something else read, advanced or recreated it", slot.Name, slot.Confirmed, row.LSN)
	case fingerprint != row.Fingerprint:
		return publicationGap()
	default:
		return nil
	}
}

func publicationGap() *Gap {
	return gapf("the publication or the table's place in it has changed, so the stream may have left events out")
}

// FindGap compares a checkpoint row with the database as it is now, and returns nil if nothing can have been skipped.
// healable says that a relay would fill the gap from the table by itself.
func FindGap(ctx context.Context, db postgres.Querier, cfg *config.Config, server postgres.Server, t *table.Table, row *store.Checkpoint) (gap *Gap, healable bool, err error) {
	now, err := table.CurrentSnapshot(ctx, db)
	if err != nil {
		return nil, false, err
	}
	if gap := identityGap(row, server, t, now); gap != nil || row.LSN == 0 {
		return gap, false, nil
	}
	slot, err := replication.ReadSlot(ctx, db, cfg.Postgres.Slot)
	if err == nil {
		err = slot.CheckKind()
	}
	if err != nil {
		return nil, false, err
	}
	fingerprint, err := replication.NewPublication(cfg, server).Fingerprint(ctx, db)
	if err != nil {
		return nil, false, err
	}
	return slotGap(row, slot, fingerprint), heals(t, row), nil
}

// heals reports whether every unsent event is sure to be in the table. Dropping a partition fires no trigger.
func heals(t *table.Table, row *store.Checkpoint) bool {
	return t.Tracked && !t.Partitioned && row.FollowsTable()
}

func (a *attempt) findGap(ctx context.Context) (gap *Gap, healable bool, err error) {
	row := a.stored()
	err = a.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		gap, healable, err = FindGap(ctx, conn, a.cfg, a.server, a.table, &row)
		return err
	})
	return gap, healable, err
}

// recordGap leaves word for status and recover. The next attempt finds the gap again, so a failure loses nothing.
func (a *attempt) recordGap(ctx context.Context, gap *Gap) {
	reason, detail := cmp.Or(gap.Reason, ReasonGap), postgres.Text(gap.Error())
	if row := a.stored(); row.Reason != reason || row.Detail != detail {
		a.report = store.Report{Mode: monitor.ModeStopped, Reason: reason, Detail: detail}
		_ = a.save(ctx, func(*store.Checkpoint) {})
	}
}
