package main

import (
	"context"
	"log/slog"
	"os"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/outbox-relay/outbox-relay/internal/command/status"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/relay"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// gcPercent trades little CPU for much memory: the relay makes next to no garbage, and its heap is mostly plain bytes.
const gcPercent = 30

func (a *app) runCommand() *cobra.Command {
	var stayUp bool
	command := &cobra.Command{
		Use:   "run",
		Short: "Relay events until stopped",
		Long: "Run publishes the outbox table's rows to Kafka, and outlasts any outage of either side.\n" +
			"Start any number of replicas on one config: one leads and the others stand by.\n" +
			"SIGTERM finishes the transaction under way, flushes and acknowledges.",
		Example: "  outbox-relay run --config relay.yaml",
		Args:    cobra.NoArgs,
		RunE:    a.configured(config.ForRelay, func(ctx context.Context, cfg *config.Config) error { return run(ctx, cfg, stayUp) }),
	}
	command.Flags().BoolVar(&stayUp, "stay-up", false, "for a sidecar: once the config is loaded, wait and retry where run would exit")
	return command
}

func run(ctx context.Context, cfg *config.Config, stayUp bool) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	state := telemetry.NewState()
	prometheus.MustRegister(state)
	stop, err := telemetry.Serve(ctx, cfg.HTTP.Listen, prometheus.DefaultGatherer, state.Probes(), status.Page(cfg))
	if err != nil {
		return err
	}
	defer stop()
	for backoff := (retry.Backoff{Min: time.Second, Max: 30 * time.Second}); ; _ = backoff.Wait(ctx) {
		// A sidecar that exits makes its whole pod unready, and one oversized row would do that to every pod in turn.
		if err = relay.Run(ctx, cfg, state); err == nil || ctx.Err() != nil || !stayUp {
			return err
		}
		state.SetMode(telemetry.ModeStopped, "needs_operator")
		state.Beat()
		slog.Error("stopped until this is put right", "error", err)
	}
}
