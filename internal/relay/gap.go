package relay

import (
	"context"
	"errors"
	"fmt"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/table"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// ReasonUnreadable labels a stop at a place in the slot. It stays until the stream has got past that.
const ReasonUnreadable = "slot_unreadable"

// Gap is a sign that events may have been skipped, whoever caused it.
type Gap struct {
	Kind checkpoint.GapKind
	What string
}

func (g *Gap) Error() string {
	if g.Kind == checkpoint.GapOlderShape {
		return g.What
	}
	return g.What + ": run `outbox-relay recover --backfill` to publish what the table holds, or `recover --accept-loss` to go on without it"
}

// Is lets the stream treat every stop at a place in the slot alike: it first has all earlier events confirmed.
func (g *Gap) Is(target error) bool { return g.Kind.InStream() && target == replication.ErrUnreadable }

func gapf(kind checkpoint.GapKind, format string, args ...any) *Gap {
	return &Gap{kind, fmt.Sprintf(format, args...)}
}

// StoredGap is the gap that a leader has left in the row, or nil.
func StoredGap(row *store.Checkpoint) *Gap {
	if row.GapKind == checkpoint.NoGap {
		return nil
	}
	return &Gap{row.GapKind, row.GapCause}
}

// asGap turns a source's word that it has lost events, or their order, into a gap.
func asGap(err error) error {
	if gap, ok := errors.AsType[*Gap](err); ok {
		return gap
	}
	switch {
	case errors.Is(err, replication.ErrUnreadable):
		return &Gap{checkpoint.GapSlotUnreadable, err.Error()}
	case errors.Is(err, table.ErrRemoved):
		return &Gap{checkpoint.GapRowsRemoved, err.Error() + ", as when a partition is dropped, detached or truncated"}
	case errors.Is(err, table.ErrRewound):
		return &Gap{checkpoint.GapSequenceRewound, err.Error()}
	default:
		return err
	}
}

// recordGap leaves word for status and recover. The next attempt finds the gap again, so a failure loses nothing.
func (a *attempt) recordGap(ctx context.Context, gap *Gap) {
	report := store.Report{Mode: telemetry.ModeStopped, Reason: ReasonGap, Detail: postgres.Text(gap.Error()), GapKind: gap.Kind, GapCause: postgres.Text(gap.What)}
	if gap.Kind.InStream() {
		report.Reason = ReasonUnreadable
	}
	if row := a.row.get(); row != nil && (row.GapKind != gap.Kind || row.GapCause != gap.What && row.GapCause != report.GapCause) {
		a.row.setReport(report)
		_ = a.row.touch(ctx)
	}
}
