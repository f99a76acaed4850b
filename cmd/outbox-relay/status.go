package main

import (
	"github.com/spf13/cobra"

	"github.com/outbox-relay/outbox-relay/internal/command/status"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Say who leads, in what mode, how far behind, and what is parked",
		Long: "Status reads the database alone, so it also works when no relay runs or Kafka is down.\n" +
			"It exits 0 whenever it can report; scripts read the field state of --json.",
		Example: "  outbox-relay status --config relay.yaml",
		Args:    cobra.NoArgs,
		RunE:    reporting(a, status.Read),
	}
}
