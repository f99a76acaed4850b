package relay

import (
	"context"
	"errors"
	"fmt"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
)

// detour says why the relay polls although it would rather stream. The zero detour is polling by choice.
type detour struct {
	reason, detail string
}

// followTracked streams while it can, and otherwise polls. The table fills whatever the stream leaves out.
func (a *attempt) followTracked(ctx context.Context) error {
	why := detour{reasonEntering, "reading the table until a slot is ready"}
	for a.stopping.Err() == nil {
		if a.row.get().LSN != 0 {
			var err error
			if why, err = a.streamTracked(ctx); err != nil || a.stopping.Err() != nil {
				return err
			}
			if err := a.row.save(ctx, func(row *store.Checkpoint) { row.LSN = 0 }); err != nil {
				return err
			}
		}
		if _, err := a.openReader(ctx); err != nil {
			return err
		}
		if err := (&poller{scanner: scanner{attempt: a}, why: why}).run(ctx); err != nil {
			return asGap(err)
		}
	}
	return nil
}

// streamTracked streams until the attempt stops, or there is a reason to let the slot go.
func (a *attempt) streamTracked(ctx context.Context) (detour, error) {
	if a.catchUpOnly {
		a.stop()
	}
	if why, barred := a.streamBarred(); barred || a.catchUpOnly {
		return why, nil
	}
	err := a.doubtGap(ctx, a.stream(ctx))
	row := a.row.get()
	gap, isGap := errors.AsType[*Gap](err)
	switch {
	case err == nil || ctx.Err() != nil:
		return detour{}, err
	case a.slotUse.dropped.Swap(false):
		return detour{reasonWALBudget, fmt.Sprintf("%v (%s), so it is let go until the relay has caught up", errOverBudget, a.cfg.Source.WALBudget)}, nil
	case isGap && gap.Kind != checkpoint.GapOlderShape && heals(a.table, row):
		return detour{ReasonGap, gap.What + "; the table fills the gap"}, nil
	case a.cfg.Source.Mode == config.ModeAuto && heals(a.table, row) &&
		(errors.Is(err, replication.ErrRefused) || errors.Is(err, replication.ErrSlotInUse)):
		return detour{reasonCannotStream, err.Error()}, nil
	default:
		return detour{}, err
	}
}

// streamBarred reports what rules out streaming for as long as the attempt lasts.
func (a *attempt) streamBarred() (detour, bool) {
	if a.cfg.Source.Mode == config.ModePoll {
		return detour{}, true
	}
	if err := replication.CheckServer(a.server); err != nil {
		return detour{reasonCannotStream, err.Error()}, true
	}
	return detour{}, false
}
