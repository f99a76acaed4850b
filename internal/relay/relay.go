// Package relay joins the parts: it takes the lock, moves rows from the stream or the table to the sink,
// and stores what Kafka has confirmed.
//
// Run repeats attempts (attempt.go). Each checks that nothing can have been skipped (gap.go), then follows
// plain.go or tracked.go. Those draw on stream.go, poll.go, scan.go and backfill.go, which all end in publish.go.
package relay

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/broker"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/monitor"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// relay is what outlives an attempt.
type relay struct {
	cfg     *config.Config
	state   *monitor.State
	kafka   *broker.Client
	trouble retry.Trouble
	backoff retry.Backoff
	// atGap lasts from a gap until an attempt gets past it.
	atGap bool
}

func newRelay(cfg *config.Config, state *monitor.State) *relay {
	return &relay{
		cfg: cfg, state: state, kafka: broker.NewClient(cfg.Kafka),
		backoff: retry.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second},
	}
}

// Run relays until ctx ends, and then stops in good order. It outlasts any outage and waits at a gap;
// it fails only for what no retry can cure.
func Run(ctx context.Context, cfg *config.Config, state *monitor.State) error {
	r := newRelay(cfg, state)
	defer r.kafka.Close()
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
	_, mistake := errors.AsType[*config.Error](err)
	_, tooLarge := errors.AsType[*config.RowSizeError](err)
	return mistake || tooLarge
}

func (r *relay) failed(err error) {
	if _, r.atGap = errors.AsType[*Gap](err); r.atGap {
		r.state.SetMode(monitor.ModeStopped, ReasonGap)
		r.trouble.Failed(slog.LevelError, "stopped at a gap: events may be missing", err)
		return
	}
	r.state.SetMode(monitor.ModeConnecting, "")
	if errors.Is(err, postgres.ErrAuthentication) || errors.Is(err, broker.ErrAuthentication) {
		r.trouble.Failed(slog.LevelError, "authentication failed; retrying", err)
	} else {
		r.trouble.Failed(slog.LevelWarn, "relaying was interrupted; retrying", err)
	}
}
