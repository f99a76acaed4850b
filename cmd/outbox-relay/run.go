package main

import (
	"context"
	"os"
	"runtime/debug"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/outbox-relay/outbox-relay/internal/command/status"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/relay"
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
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.run(cmd.Context(), stayUp) },
	}
	command.Flags().BoolVar(&stayUp, "stay-up", false, "for a sidecar: once the config is loaded, wait and retry where run would exit")
	return command
}

func (a *app) run(ctx context.Context, stayUp bool) error {
	cfg, err := a.load(config.ForRelay)
	if err != nil {
		return err
	}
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
	if stayUp {
		return runStayingUp(ctx, cfg, state)
	}
	return relay.Run(ctx, cfg, state)
}
