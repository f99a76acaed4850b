package relay

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/monitor"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/retry"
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
	var sizes *monitor.SlotSizes
	if slot.Exists && !slot.Foreign {
		sizes = &monitor.SlotSizes{Lag: slot.Lag, Retained: slot.Retained, Headroom: slot.Headroom, Budget: Budget(a.cfg, a.table)}
	}
	a.state.SetSlot(sizes)
	return slot, nil
}

func (a *attempt) dropSlot(ctx context.Context) error {
	return a.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return replication.DropSlot(ctx, conn, a.cfg.Postgres.Slot)
	})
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
	blocked := time.AfterFunc(slotBlockedAfter, func() {
		if writer, err := ask(ctx, a, replication.OldestWriter); err == nil {
			slog.Warn("creating the slot waits for open transactions to end", "oldest", writer)
		}
	})
	defer blocked.Stop()
	if slot.start, slot.exported, err = slot.conn.CreateSlot(ctx); err != nil {
		slot.conn.Close()
	}
	return slot, err
}
