// Package relay joins the parts: it takes the lock, moves rows from the stream or the table to the sink,
// and stores what Kafka has confirmed.
//
// Run repeats attempts (attempt.go). One attempt goes through these files in turn:
//
//	lead.go, inspect.go    take the lock, and check the config against the server and the table
//	prepare.go             load the checkpoint row (row.go), inherit it (name.go) or make it (first_start.go),
//	                       and stop at a gap (find_gap.go, gap.go)
//	deliver.go             open the sink, and follow the source
//	plain.go, tracked.go   choose between the slot and the table
//
// From there a row takes one of three ways:
//
//	from the slot          stream.go, relation.go, publish.go, and back from Kafka through acknowledge.go
//	from a tracked table   poll.go, scan.go, publish.go, until enter.go has a slot in step
//	from before the start  backfill.go, publish.go
//
// Beside all that, watch.go looks at the table and keeps the slot (slot.go) within its budget (budget.go), and announce.go
// tells operators the mode. Recover (recover.go, relabel.go) is an attempt that starts by deciding on a gap.
package relay

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/sink/delivery"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// relay is what outlives an attempt.
type relay struct {
	cfg      *config.Config
	state    *telemetry.State
	delivery *delivery.Delivery
	trouble  retry.Trouble
	backoff  retry.Backoff
	// atGap lasts from a gap until an attempt gets past it.
	atGap bool
}

func newRelay(cfg *config.Config, state *telemetry.State) *relay {
	return &relay{
		cfg: cfg, state: state, delivery: delivery.New(cfg, state),
		backoff: retry.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second},
	}
}

// Run relays until ctx ends, and then stops in good order. It outlasts any outage and waits at a gap;
// it fails only for what no retry can cure.
func Run(ctx context.Context, cfg *config.Config, state *telemetry.State) error {
	r := newRelay(cfg, state)
	defer r.delivery.Close()
	for {
		err := r.attempt(ctx, (*attempt).prepare, false)
		switch {
		case isFatal(err):
			return err
		case ctx.Err() != nil:
			if err != nil && !errors.Is(err, context.Cause(ctx)) {
				slog.Warn("stopped before all was confirmed; the next start repeats what may be missing", "error", err)
			}
			return nil
		case err != nil:
			r.failed(err)
		}
		state.Beat()
		if r.backoff.Wait(ctx) != nil {
			return nil
		}
	}
}

func isFatal(err error) bool {
	_, tooLarge := errors.AsType[*config.RowSizeError](err)
	return event.IsMistake(err) || tooLarge
}
