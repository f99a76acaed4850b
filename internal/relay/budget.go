package relay

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

var errOverBudget = errors.New("the slot holds more WAL than source.wal_budget")

// Budget is how much WAL the relay lets its slot hold, or -1 where the table cannot stand in for the slot.
func Budget(cfg *config.Config, t *table.Table) int64 {
	if cfg.Source.Mode == config.ModeWAL || !t.Tracked || t.Partitioned {
		return -1
	}
	return int64(cfg.Source.WALBudget)
}

func (a *attempt) overBudget(slot replication.Slot) bool {
	budget, row := Budget(a.cfg, a.table), a.row.get()
	return budget >= 0 && slot.CheckKind() == nil && row.OwnsSlot(slot.Name) && slot.Retained > budget && heals(a.table, row)
}

// slotUse lets the watch take the slot away from whatever reads or creates it.
type slotUse struct {
	mu     sync.Mutex
	cancel context.CancelCauseFunc
	// dropped is set once the watch has dropped the slot.
	dropped atomic.Bool
}

func (u *slotUse) begin(ctx context.Context) (context.Context, func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	ctx, cancel := context.WithCancelCause(ctx)
	u.cancel = cancel
	return ctx, func() { cancel(nil) }
}

func (u *slotUse) revoke() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.cancel != nil {
		u.cancel(errOverBudget)
	}
}

// keepBudget drops a slot that holds too much, whatever the source is doing. The source then finds it gone, and scans.
func (a *attempt) keepBudget(ctx context.Context, slot replication.Slot) error {
	if !a.overBudget(slot) {
		return nil
	}
	a.slotUse.dropped.Store(true)
	a.slotUse.revoke()
	if slot.ActivePID != 0 {
		return nil
	}
	if err := a.dropSlot(ctx); err != nil && !errors.Is(err, replication.ErrSlotInUse) {
		return err
	}
	return nil
}
