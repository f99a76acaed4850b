package relay

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

// FindGap compares a checkpoint row with the database as it is now, and returns nil if nothing can have been skipped.
// healable says that a relay would fill the gap from the table by itself.
func FindGap(ctx context.Context, db postgres.Querier, cfg *config.Config, server postgres.Server, t *table.Table, row *store.Checkpoint) (gap *Gap, healable bool, err error) {
	now, err := table.CurrentSnapshot(ctx, db)
	if err != nil {
		return nil, false, err
	}
	if gap := identityGap(row, server, t, now); gap != nil {
		return gap, false, nil
	}
	if row.LSN != 0 {
		if gap, err = streamGap(ctx, db, cfg, server, t, row); gap == nil || err != nil {
			return nil, false, err
		}
	}
	inTable, err := tableGap(ctx, db, t, row)
	switch {
	case gap == nil || err != nil:
		return inTable, false, err
	case inTable != nil:
		gap.What += ", and the table cannot stand in, as " + inTable.What
	}
	return gap, inTable == nil && row.FollowsTable() && !t.Partitioned, nil
}

func (a *attempt) findGap(ctx context.Context) (gap *Gap, healable bool, err error) {
	row := a.row.get()
	err = a.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		gap, healable, err = FindGap(ctx, conn, a.cfg, a.server, a.table, row)
		return err
	})
	return gap, healable, err
}

// identityGap finds what makes the stored positions meaningless. No table heals it.
func identityGap(row *store.Checkpoint, server postgres.Server, t *table.Table, now checkpoint.Snapshot) *Gap {
	switch {
	case row.SystemID != server.SystemID, row.Snapshot.Xmax > now.Xmax:
		return gapf(checkpoint.GapRestored, "the database was restored or upgraded into another cluster, where the stored positions mean nothing")
	case row.Layout.Copied(t.Layout()):
		return gapf(checkpoint.GapCopied, "this database is a copy of the one that relay %s has read so far, which may have had other events since "+
			"(if the original is still in use, keep this copy away from its topics)", row.Name)
	case row.Table != t.OID:
		return gapf(checkpoint.GapTableReplaced, "%s is not the table that relay %s has read so far, which may have held unsent events", t.Name, row.Name)
	case row.GapKind.Lasts():
		return StoredGap(row)
	default:
		return nil
	}
}

// streamGap finds what breaks the stream that the row is in step with.
func streamGap(ctx context.Context, db postgres.Querier, cfg *config.Config, server postgres.Server, t *table.Table, row *store.Checkpoint) (*Gap, error) {
	slot, err := replication.ReadSlot(ctx, db, cfg.Postgres.Slot)
	if err == nil {
		err = slot.CheckKind()
	}
	if err != nil {
		return nil, err
	}
	fingerprint, err := replication.NewPublication(cfg, server).Fingerprint(ctx, db)
	gap := slotGap(row, slot, fingerprint)
	if gap == nil && row.Layout.MayHaveBeenUnlogged(t.Layout()) {
		gap = gapf(checkpoint.GapUnlogged, "%s or a partition of it was rewritten as by SET UNLOGGED and SET LOGGED, between which the stream leaves rows out "+
			"(pg_repack and SET ACCESS METHOD look the same, and after them --accept-loss loses nothing)", t.Name)
	}
	return gap, err
}

func slotGap(row *store.Checkpoint, slot replication.Slot, fingerprint string) *Gap {
	switch {
	case !slot.Exists:
		return gapf(checkpoint.GapSlotGone, "slot %s is gone: it was dropped, or did not survive a failover", slot.Name)
	case slot.Invalid:
		return gapf(checkpoint.GapSlotInvalid, "slot %s was invalidated by Postgres, as when it exceeds max_slot_wal_keep_size", slot.Name)
	case slot.Confirmed > row.LSN:
		return gapf(checkpoint.GapSlotAhead, "slot %s is at %s, ahead of the checkpoint at %s: something else read, advanced or recreated it",
			slot.Name, slot.Confirmed, row.LSN)
	case fingerprint != row.Fingerprint:
		return publicationGap()
	default:
		return nil
	}
}

func publicationGap() *Gap {
	return gapf(checkpoint.GapPublication, "the publication or the table's place in it has changed, so the stream may have left events out "+
		"(ALTER PUBLICATION ... OWNER TO looks the same, and after that alone --accept-loss loses nothing)")
}

// tableGap finds what keeps the table from giving the row's unsent events, whole and in order.
func tableGap(ctx context.Context, db postgres.Querier, t *table.Table, row *store.Checkpoint) (*Gap, error) {
	if !row.FollowsTable() {
		return nil, nil
	}
	gap := trackingGap(t, row)
	if gap == nil || gap.Kind == checkpoint.GapTrackingLost || !t.Tracked || row.Snapshot.IsZero() {
		return gap, nil
	}
	// A change of a column or the sequence does no harm to the rows that are sent, or to those that came after it.
	for _, replaced := range row.Layout.Replacements(t.Layout(), row.Snapshot) {
		if harmed, err := t.UnsentPredateColumn(ctx, db, row.Snapshot, replaced); err != nil {
			return nil, store.Explain(err, "look for a gap")
		} else if harmed {
			return replacedGap(t, replaced), nil
		}
	}
	if !sequenceAltered(t, row) {
		return nil, nil
	}
	if harmed, err := t.UnsentPredateSequence(ctx, db, row.Snapshot, row.Layout.Sequence); !harmed {
		return nil, store.Explain(err, "look for a gap")
	}
	return alteredGap(t), nil
}

// trackingGap compares the table's triggers, sequence and columns with those that the row has relied on.
func trackingGap(t *table.Table, row *store.Checkpoint) *Gap {
	switch replaced := row.Layout.Replacements(t.Layout(), row.Snapshot); {
	case !row.Guarded, !t.Tracked && !t.OnlySequenceUnfit():
		return untrackedGap(t)
	case !t.Tracked:
		return gapf(checkpoint.GapSequenceAltered, "seq no longer gives the order of the rows (%v)", t.TrackingFault())
	case len(replaced) > 0:
		return replacedGap(t, replaced[0])
	case sequenceAltered(t, row):
		return alteredGap(t)
	default:
		return nil
	}
}

func replacedGap(t *table.Table, replaced checkpoint.Replacement) *Gap {
	return gapf(checkpoint.GapColumnReplaced, "column %q of %s was replaced or added after unsent rows were written, so they may lack its values "+
		"(a config that does without the column still sends them; --backfill publishes them as they are now, with a NULL payload as a tombstone)",
		replaced.Name, t.Name)
}

func alteredGap(t *table.Table) *Gap {
	return gapf(checkpoint.GapSequenceAltered, "the sequence of %s was altered, so seq may not give the order of the unsent rows", t.Name)
}

// sequenceAltered also goes by the stored gap, for a row that had no layout when the sequence was found unfit.
func sequenceAltered(t *table.Table, row *store.Checkpoint) bool {
	return row.Layout.SequenceAltered(t.Layout()) || row.GapKind == checkpoint.GapSequenceAltered && row.Layout.Table == 0
}

func untrackedGap(t *table.Table) *Gap {
	gap := gapf(checkpoint.GapTrackingLost, "%s has lost its tracking, if only for a while, so unsent rows may have been deleted", t.Name)
	if fault := t.TrackingFault(); fault != nil {
		gap.What += " (" + fault.Error() + ")"
	}
	return gap
}

// guarded reports whether the tracking has protected the row's unsent events all along.
func guarded(t *table.Table, row *store.Checkpoint) bool {
	return t.Tracked && trackingGap(t, row) == nil
}

// heals reports whether every unsent event is sure to be in the table. Dropping a partition fires no trigger.
func heals(t *table.Table, row *store.Checkpoint) bool {
	return guarded(t, row) && !t.Partitioned && row.FollowsTable()
}
