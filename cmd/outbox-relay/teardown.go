package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/outbox-relay/outbox-relay/internal/command/setup"
	"github.com/outbox-relay/outbox-relay/internal/config"
)

func (a *app) teardownCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "teardown",
		Short: "Remove a stopped relay from the database",
		Long: "Remove the relay's slot and state, a publication that it made and, with the table's last relay, the triggers.\n" +
			"The outbox's rows stay. It refuses while events are unsent or parked.\n" +
			"Run it as the relay's role, and then, if it says so, as the table's owner.",
		Example: "  outbox-relay teardown --config relay.yaml",
		Args:    cobra.NoArgs,
		RunE: a.configured(config.ForRelay, func(ctx context.Context, cfg *config.Config) error {
			return a.finish(setup.Teardown(ctx, cfg, force))
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "give up unsent and parked events")
	return cmd
}
