package relay

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

const (
	slotPoll = 50 * time.Millisecond
	// slotPatience outlasts a former leader's hold on the slot.
	slotPatience = postgres.EvictAfter + 4*time.Second
	// slotBlockedAfter is when a slot's creation has taken long enough to name what it waits for.
	slotBlockedAfter = 3 * time.Second
)

func (a *attempt) readSlot(ctx context.Context) (replication.Slot, error) {
	slot, err := ask(ctx, a, func(ctx context.Context, db postgres.Querier) (replication.Slot, error) {
		return replication.ReadSlot(ctx, db, a.cfg.Postgres.Slot)
	})
	if err != nil {
		return slot, err
	}
	var sizes *telemetry.SlotSizes
	if row := a.row.get(); slot.Exists && !slot.Foreign && (row == nil || row.OwnsSlot(slot.Name)) {
		sizes = &telemetry.SlotSizes{Lag: slot.Lag, Retained: slot.Retained, Headroom: slot.Headroom, Budget: Budget(a.cfg, a.table)}
	}
	a.state.SetSlot(sizes)
	return slot, nil
}

func (a *attempt) ownsSlot() bool { return a.row.get().OwnsSlot(a.cfg.Postgres.Slot) }

// claimSlot stores whether the slot is the relay's own. One that is in step stays so.
func (a *attempt) claimSlot(ctx context.Context, owned bool) error {
	if a.ownsSlot() == owned || a.row.get().LSN != 0 {
		return nil
	}
	return a.row.save(ctx, func(row *store.Checkpoint) { row.Slot, row.SlotOwned = a.cfg.Postgres.Slot, owned })
}

// dropSlot drops the slot if the relay made or adopted it, and leaves any other of that name alone.
func (a *attempt) dropSlot(ctx context.Context) error {
	slot, err := a.readSlot(ctx)
	if err != nil {
		return err
	}
	if slot.Exists && slot.CheckKind() == nil && a.ownsSlot() {
		err := a.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error { return replication.DropSlot(ctx, conn, slot.Name) })
		if err != nil {
			return err
		}
		slog.Info("dropped the slot", "slot", slot.Name)
	}
	return a.claimSlot(ctx, false)
}

// checkSlotName fails if the slot's name is taken by one that is not the relay's own.
func (a *attempt) checkSlotName(ctx context.Context) error {
	slot, err := a.readSlot(ctx)
	if err != nil || !slot.Exists || a.ownsSlot() {
		return err
	}
	return cmp.Or(slot.CheckKind(), slot.NotOwned())
}

// whenSlotIsFree repeats work while another process holds the slot, for as long as a former leader can.
func (a *attempt) whenSlotIsFree(ctx context.Context, work func() error) error {
	waiting, cancel := a.untilStopping(ctx)
	defer cancel()
	for start := time.Now(); ; {
		err := work()
		if !errors.Is(err, replication.ErrSlotInUse) || time.Since(start) > slotPatience {
			return err
		}
		if err := retry.Sleep(waiting, slotPoll); err != nil {
			return err
		}
	}
}

// newSlot is a slot that was just made. Its exported snapshot lasts until conn is closed.
type newSlot struct {
	conn        *replication.Conn
	start       event.LSN
	exported    string
	fingerprint string
}

// ensurePublication returns the fingerprint of a sound publication. A slot can be read only with one that is older.
func (a *attempt) ensurePublication(ctx context.Context) (string, error) {
	return ask(ctx, a, func(ctx context.Context, db postgres.Querier) (string, error) {
		for {
			// A change between the check and the fingerprint would go unnoticed for ever.
			before, err := a.publication.Fingerprint(ctx, db)
			if err == nil {
				err = a.publication.Ensure(ctx, db)
			}
			if err != nil {
				return "", err
			}
			if after, err := a.publication.Fingerprint(ctx, db); err != nil || after == before {
				return after, err
			}
		}
	})
}

func (a *attempt) createSlot(ctx context.Context) (slot newSlot, err error) {
	ctx, cancel := a.untilStopping(ctx)
	defer cancel()
	if slot.fingerprint, err = a.ensurePublication(ctx); err != nil {
		return slot, err
	}
	if slot.conn, err = replication.Dial(ctx, a.cfg, a.server); err != nil {
		return slot, err
	}
	if err = a.checkSlotName(ctx); err == nil {
		err = a.claimSlot(ctx, true)
	}
	if err == nil {
		err = retry.WithBackground(ctx, func(ctx context.Context) (err error) {
			slot.start, slot.exported, err = slot.conn.CreateSlot(ctx)
			return err
		}, a.reportSlotWait)
	}
	if err != nil {
		slot.conn.Close()
		a.withdrawClaim(context.WithoutCancel(ctx), err)
	}
	return slot, err
}

// withdrawClaim gives up the slot's name after a failure to make it, unless the slot may have been made all the same.
func (a *attempt) withdrawClaim(ctx context.Context, failure error) {
	if slot, err := a.readSlot(ctx); err == nil && (!slot.Exists || postgres.HasCode(failure, pgerrcode.DuplicateObject)) {
		_ = a.claimSlot(ctx, false) // The next dropSlot does the same.
	}
}

// reportSlotWait says what a slot's creation waits for, once that has taken long.
func (a *attempt) reportSlotWait(ctx context.Context) error {
	if retry.Sleep(ctx, slotBlockedAfter) == nil {
		writer, _ := ask(ctx, a, replication.OldestWriter)
		slog.Warn("creating the slot waits for open transactions to end", "oldest", writer)
		a.state.SetWaiting(telemetry.OnSlot, "open transactions to end, so that its slot can be made (the oldest: "+writer+")")
		defer a.state.SetWaiting(telemetry.OnSlot, "")
		<-ctx.Done()
	}
	return nil
}
