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
	"github.com/outbox-relay/outbox-relay/internal/table"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// renameLimit leaves time to move a full store of parked events.
const renameLimit = time.Minute

// CheckName fails if the relay's name belongs to the relay of another table. A table that was renamed, or
// replaced under its name, is no clash.
func CheckName(ctx context.Context, db postgres.Querier, t *table.Table, row *store.Checkpoint, ledByOther bool) error {
	if row == nil || row.Table == t.OID {
		return nil
	}
	other, err := table.NameOf(ctx, db, row.Table)
	if err != nil || other == (config.TableName{}) || other == t.Name {
		return err
	}
	// Where the row does not say which table its config named, only a relay that is at work shows it.
	atWork := row.Layout.Name == "" && ledByOther && row.GapKind == checkpoint.NoGap && row.Mode != telemetry.ModeStopped
	if row.Layout.Name != postgres.Table(other) && !atWork {
		return nil
	}
	return event.Mistakef("the name %s belongs to the relay of table %s, and this config has table %s: give each table's relay a name of its own "+
		"(to move that relay to this table, stop its replicas and run `outbox-relay recover` with this config)", row.Name, other, t.Name)
}

// checkName reads the row afresh, as a standby has none.
func (a *attempt) checkName(ctx context.Context, ledByOther bool) error {
	return a.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		row, err := store.Load(ctx, conn, a.cfg.Name)
		if err != nil {
			return err
		}
		return CheckName(ctx, conn, a.table, row, ledByOther)
	})
}

// inherit takes over all that a relay of another name has stored, if the slot is that one's. Its parked events are
// nowhere else, and later ones must not overtake them.
func (a *attempt) inherit(ctx context.Context) (found bool, err error) {
	slot, err := a.readSlot(ctx)
	if err != nil {
		return false, err
	}
	sharers, err := ask(ctx, a, func(ctx context.Context, db postgres.Querier) ([]*store.Checkpoint, error) {
		return store.SlotSharers(ctx, db, a.cfg.Name, slot.Name)
	})
	i := slices.IndexFunc(sharers, func(other *store.Checkpoint) bool {
		return other.OwnsSlot(slot.Name) && slot.CheckKind() == nil && (slot.Exists || a.sharesTable(other))
	})
	if err != nil {
		return false, err
	}
	if i < 0 {
		if err := a.checkStranded(ctx); err != nil {
			return false, err
		}
		return false, a.checkBacklogs(ctx, sharers)
	}
	former := sharers[i]
	if err := a.checkHeir(ctx, former, slot); err != nil {
		return false, err
	}
	err = a.session.DoWithin(ctx, renameLimit, func(ctx context.Context, conn *pgx.Conn) error {
		if err := store.Rename(ctx, conn, former.Name, a.cfg.Name); err != nil {
			return err
		}
		return a.publication.Inherit(ctx, conn, former.Name)
	})
	if errors.Is(err, store.ErrLed) {
		return false, fmt.Errorf("%w, and has slot %s: stop it, or name another slot in postgres.slot", err, slot.Name)
	}
	if err == nil {
		slog.Info("took over the checkpoint and the parked events that go with the slot", "from", former.Name, "slot", slot.Name)
		found, err = a.load(ctx)
	}
	if err == nil && found {
		slot, err = a.readSlot(ctx)
	}
	// Another reader has had the slot in between, as Debezium does before a second cut-over.
	if row := a.row.get(); err == nil && found && slot.Confirmed > row.LSN && row.LSN != 0 {
		err = a.adopt(ctx, slot, row.Backfill)
	}
	return found, err
}

// checkHeir fails unless this config can go on with the former relay's slot.
func (a *attempt) checkHeir(ctx context.Context, former *store.Checkpoint, slot replication.Slot) error {
	if !a.sharesTable(former) {
		return event.Mistakef("slot %s belongs to relay %s, which reads another table: name another in postgres.slot", slot.Name, former.Name)
	}
	if former.LSN == 0 || !slot.Exists || slot.Invalid {
		return nil
	}
	return a.checkAdoptable(ctx, slot)
}

func (a *attempt) sharesTable(other *store.Checkpoint) bool {
	return other.Table == a.table.OID || other.Layout.Name == a.table.SQL()
}

// checkStranded fails where no slot proves that this is a stopped relay under a new name, yet that one's parked events would be overtaken.
func (a *attempt) checkStranded(ctx context.Context) error {
	other, err := ask(ctx, a, func(ctx context.Context, db postgres.Querier) (string, error) {
		return store.Stranded(ctx, db, a.cfg.Name, a.cfg.Postgres.Slot, a.table.OID)
	})
	if err != nil || other == "" {
		return err
	}
	return event.Mistakef("relay %[1]s has the same table and postgres.slot, and parked events that this one would overtake: "+
		"keep the name %[1]s until they are sent or discarded or, if this is a second relay, name another slot in postgres.slot", other)
}

// checkBacklogs fails where this may be a stopped relay under a new name, and a first start would leave out that one's unsent rows.
func (a *attempt) checkBacklogs(ctx context.Context, sharers []*store.Checkpoint) error {
	if a.cfg.Source.Backfill != config.BackfillNone && a.cfg.Source.BackfillWhere == "" {
		return nil
	}
	for _, other := range sharers {
		if other.Table != a.table.OID || !a.table.Tracked || !other.FollowsTable() {
			continue
		}
		left, err := ask(ctx, a, func(ctx context.Context, db postgres.Querier) (bool, error) {
			if led, err := store.IsLed(ctx, db, other.Name); led || err != nil {
				return false, err
			}
			return a.table.HasUnsent(ctx, db, other.Snapshot)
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
