package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/relay"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// runStayingUp tries again where relay.Run gives up. A sidecar that exits makes its whole pod unready,
// and one oversized row would do that to every pod in turn.
func runStayingUp(ctx context.Context, cfg *config.Config, state *telemetry.State) error {
	backoff := retry.Backoff{Min: time.Second, Max: 30 * time.Second}
	for {
		err := relay.Run(ctx, cfg, state)
		if err == nil || ctx.Err() != nil {
			return err
		}
		state.SetMode(telemetry.ModeStopped, "needs_operator")
		state.Beat()
		slog.Error("stopped until this is put right", "error", err)
		_ = backoff.Wait(ctx)
	}
}
