package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

// stuckAfter is how long another relay may leave a row unsent before it looks forgotten.
const stuckAfter = time.Hour

// checkOtherRelays looks for one with stranded events, or that keeps a tracked table's rows and receipts from being deleted.
func (e *exam) checkOtherRelays(ctx context.Context) (problems []Finding, err error) {
	var relays []*store.Checkpoint
	installed, err := store.Installed(ctx, e.conn)
	if installed && err == nil && e.table.Tracked {
		relays, err = store.LoadAll(ctx, e.conn, e.table.OID)
	}
	if err != nil {
		return nil, err
	}
	if installed {
		if problems, err = e.checkStranded(ctx); err != nil {
			return nil, err
		}
	}
	for _, other := range relays {
		if other.Name == e.cfg.Name {
			continue
		}
		since, err := e.unsentSince(ctx, other)
		if err != nil {
			return problems, err
		}
		if age := time.Since(since); !since.IsZero() && age > stuckAfter {
			problems = append(problems, problem(Warned, "let it catch up, or remove it with `outbox-relay teardown` and its config",
				"relay %s is %s behind on %s, and no row or receipt is deleted until it has sent it", other.Name, age.Round(time.Minute), e.table.Name)...)
		}
	}
	return orPassed(problems, "no other relay holds back the deletion of rows from %s", e.table.Name), nil
}

// checkStranded looks for parked events that a change of name has left behind.
func (e *exam) checkStranded(ctx context.Context) ([]Finding, error) {
	row, err := e.checkpoint(ctx)
	if row == nil || err != nil {
		return nil, err
	}
	other, err := store.Stranded(ctx, e.conn, e.cfg.Name, e.cfg.Postgres.Slot, e.table.OID)
	if other == "" || err != nil {
		return nil, err
	}
	fix := fmt.Sprintf("if that was this relay's name, stop the relay and run: UPDATE outbox_relay.parked SET relay = %s WHERE relay = %s;",
		postgres.Literal(e.cfg.Name), postgres.Literal(other))
	return problem(Warned, fix, "relay %s has the same table and slot and is not running, so nothing sends its parked events, which later ones may have overtaken", other), nil
}

// unsentSince asks the table where it can, since an idle relay leaves its checkpoint as it is.
func (e *exam) unsentSince(ctx context.Context, other *store.Checkpoint) (time.Time, error) {
	if other.Snapshot.IsZero() || other.SystemID != e.server.SystemID {
		return other.UnsentSince(), nil
	}
	oldest, err := e.table.OldestUnsent(ctx, e.conn, other.Snapshot)
	if errors.Is(err, table.ErrBusy) {
		return other.BehindSince, nil
	}
	return oldest, store.Explain(err, "measure the backlog of relay "+other.Name)
}
