package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// The gaps that only the checkpoint row remembers, as nothing else shows them for long.
const (
	// ReasonUnreadable is a place that the slot can never get past.
	ReasonUnreadable = "slot_unreadable"
	// reasonUntracked stays although the tracking returns.
	reasonUntracked = "tracking_lost"
	// reasonRemoved is what a scan has found.
	reasonRemoved = "rows_removed"
)

const gapAdvice = ": run `outbox-relay recover --backfill` to publish what the table holds, or `recover --accept-loss` to go on without it"

// Gap is a sign that events may have been skipped, whoever caused it.
type Gap struct {
	What string
	// Restored is set if the database is in another cluster than the one that the checkpoint was stored in.
	Restored bool
	// Reason is ReasonUnreadable, reasonUntracked, reasonRemoved or empty.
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
	case untracked(row, t), row.Reason == reasonUntracked:
		return untrackedGap(t)
	case row.Reason == reasonRemoved:
		return recordedGap(row)
	default:
		return nil
	}
}

func untracked(row *store.Checkpoint, t *table.Table) bool {
	return row.FollowsTable() && !guarded(t, row) && row.LSN == 0
}

// guarded reports whether the table's triggers have protected the row's unsent events all along.
func guarded(t *table.Table, row *store.Checkpoint) bool { return t.Tracked && row.Guarded }

func untrackedGap(t *table.Table) *Gap {
	return &Gap{Reason: reasonUntracked, What: t.Name.String() + " has lost its tracking, if only for a while, with no slot to stand in for it, " +
		"so unsent rows may have been deleted (`init --track` puts back triggers that are off)"}
}

// recordedGap is the gap that recordGap has left in the row.
func recordedGap(row *store.Checkpoint) *Gap {
	what, _, _ := strings.Cut(row.Detail, gapAdvice)
	return &Gap{What: what, Reason: row.Reason}
}

// asGap turns a source's word that it has lost events into a gap.
func asGap(err error) error {
	switch {
	case errors.Is(err, replication.ErrUnreadable):
		return &Gap{What: err.Error(), Reason: ReasonUnreadable}
	case errors.Is(err, table.ErrRemoved):
		return &Gap{What: err.Error() + ", as when a partition is dropped, detached or truncated", Reason: reasonRemoved}
	default:
		return err
	}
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
	gap = slotGap(row, slot, fingerprint)
	if gap != nil && row.FollowsTable() && !guarded(t, row) {
		gap.What += ", and the table cannot stand in, as it has lost its tracking, if only for a while"
	}
	return gap, heals(t, row), nil
}

// heals reports whether every unsent event is sure to be in the table. Dropping a partition fires no trigger.
func heals(t *table.Table, row *store.Checkpoint) bool {
	return guarded(t, row) && !t.Partitioned && row.FollowsTable()
}

func (a *attempt) findGap(ctx context.Context) (gap *Gap, healable bool, err error) {
	row := a.row.get()
	err = a.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		gap, healable, err = FindGap(ctx, conn, a.cfg, a.server, a.table, row)
		return err
	})
	return gap, healable, err
}

// recordGap leaves word for status and recover. The next attempt finds the gap again, so a failure loses nothing.
func (a *attempt) recordGap(ctx context.Context, gap *Gap) {
	reason, detail := cmp.Or(gap.Reason, ReasonGap), postgres.Text(gap.Error())
	if row := a.row.get(); row.Reason != reason || row.Detail != detail && *gap != *recordedGap(row) {
		a.row.setReport(store.Report{Mode: monitor.ModeStopped, Reason: reason, Detail: detail})
		_ = a.row.touch(ctx)
	}
}
