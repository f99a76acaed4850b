package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
)

// renameLimit leaves time to move a full store of parked events.
const renameLimit = time.Minute

// inherit takes over all that a relay of another name has stored, if the slot is that one's. Its parked events are
// nowhere else, and later ones must not overtake them.
func inherit(ctx context.Context, d *database) (inherited bool, err error) {
	slot, err := d.readSlot(ctx, d.cfg.Postgres.Slot)
	if err != nil {
		return false, err
	}
	sharers, err := store.Query(ctx, d.session, func(ctx context.Context, db postgres.Querier) ([]*store.Checkpoint, error) {
		return store.SlotSharers(ctx, db, d.cfg.Name, slot.Name)
	})
	i := slices.IndexFunc(sharers, func(other *store.Checkpoint) bool {
		return other.OwnsSlot(slot.Name) && slot.CheckKind() == nil && (slot.Exists || sharesTable(d, other))
	})
	if err != nil {
		return false, err
	}
	if i < 0 {
		if err := checkStranded(ctx, d); err != nil {
			return false, err
		}
		return false, checkBacklogs(ctx, d, sharers)
	}
	former := sharers[i]
	if err := checkHeir(ctx, d, former, slot); err != nil {
		return false, err
	}
	err = d.session.DoWithin(ctx, renameLimit, func(ctx context.Context, conn *pgx.Conn) error {
		if err := store.Rename(ctx, conn, former.Name, d.cfg.Name); err != nil {
			return err
		}
		return d.publication.Inherit(ctx, conn, former.Name)
	})
	if errors.Is(err, store.ErrLed) {
		return false, fmt.Errorf("%w, and has slot %s: stop it, or name another slot in postgres.slot", err, slot.Name)
	}
	if err == nil {
		slog.Info("took over the checkpoint and the parked events that go with the slot", "from", former.Name, "slot", slot.Name)
	}
	return err == nil, err
}

// checkHeir fails unless this config can go on with the former relay's slot.
func checkHeir(ctx context.Context, d *database, former *store.Checkpoint, slot replication.Slot) error {
	if !sharesTable(d, former) {
		return event.Mistakef("slot %s belongs to relay %s, which reads another table: name another in postgres.slot", slot.Name, former.Name)
	}
	if !former.Phase.UsesSlot() || !slot.Exists || slot.Invalid {
		return nil
	}
	return checkAdoptable(ctx, d, slot)
}

func sharesTable(d *database, other *store.Checkpoint) bool {
	return other.Table == d.table.OID || other.Layout.Name == d.table.SQL()
}

// checkStranded fails where no slot proves that this is a stopped relay under a new name, yet that one's parked events would be overtaken.
func checkStranded(ctx context.Context, d *database) error {
	other, err := store.Query(ctx, d.session, func(ctx context.Context, db postgres.Querier) (string, error) {
		return store.Stranded(ctx, db, d.cfg.Name, d.cfg.Postgres.Slot, d.table.OID)
	})
	if err != nil || other == "" {
		return err
	}
	return event.Mistakef("relay %[1]s has the same table and postgres.slot, and parked events that this one would overtake: "+
		"keep the name %[1]s until they are sent or discarded or, if this is a second relay, name another slot in postgres.slot", other)
}

// checkBacklogs fails where this may be a stopped relay under a new name, and a first start would leave out that one's unsent rows.
func checkBacklogs(ctx context.Context, d *database, sharers []*store.Checkpoint) error {
	if d.cfg.Source.Backfill != config.BackfillNone && d.cfg.Source.BackfillWhere == "" {
		return nil
	}
	for _, other := range sharers {
		if other.Table != d.table.OID || !d.table.Tracked || !other.Phase.UsesSnapshot() {
			continue
		}
		left, err := store.Query(ctx, d.session, func(ctx context.Context, db postgres.Querier) (bool, error) {
			if led, err := store.IsLed(ctx, db, other.Name); led || err != nil {
				return false, err
			}
			return d.table.HasUnsent(ctx, db, other.Snapshot)
		})
		if err != nil {
			return err
		}
		if left {
			return event.Mistakef("relay %[1]s has the same table and postgres.slot, and unsent rows that this one would leave out: "+
				"keep the name %[1]s until they are sent, or set source.backfill to all or, if this is a second relay, name another slot in postgres.slot", other.Name)
		}
	}
	return nil
}

// checkFormerSlot keeps a change of postgres.slot from leaving a slot behind that holds WAL for ever, or from taking another reader's.
func checkFormerSlot(ctx context.Context, d *database, state checkpoint.State) error {
	if state.Slot == d.cfg.Postgres.Slot || !state.OwnsSlot(state.Slot) {
		return nil
	}
	former, err := d.readSlot(ctx, state.Slot)
	if err == nil && former.IsLocal() {
		return event.Mistakef("relay %s has read slot %s so far, which still exists: set postgres.slot back to it, or drop it", d.cfg.Name, state.Slot)
	}
	if err != nil || !state.Phase.UsesSlot() || !state.CanRecoverFromTable(d.setup.Table) {
		return err
	}
	// Filling the gap from the table would leave this one unread, and the relay unable to make its own.
	slot, err := d.readSlot(ctx, d.cfg.Postgres.Slot)
	if err == nil && slot.IsLocal() && slot.Confirmed > state.LSN {
		return slot.NotOwned()
	}
	return err
}
