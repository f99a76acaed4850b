package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/outbox-relay/outbox-relay/internal/audit"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/report"
)

func (a *app) auditCommand() *cobra.Command {
	var within audit.Range
	var idsOnly bool
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Compare the table with the topics",
		Long: "Audit looks in Kafka for every row of a time range, and reports missing, repeated and out-of-order events.\n" +
			"It tells a loss from an event that is waiting, parked, discarded, expired or compacted.\n" +
			"It changes nothing, and exits 1 if events are missing or out of order.",
		Example: "  outbox-relay audit --config relay.yaml\n" +
			"  outbox-relay audit --since 7d --ids --config relay.yaml | outbox-relay replay --ids-file - --config relay.yaml",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return checkRange(within.Since, within.Until) },
		RunE: a.configured(config.ForRelay, func(ctx context.Context, cfg *config.Config) error {
			return a.audit(ctx, cfg, within, idsOnly)
		}),
	}
	flags := cmd.Flags()
	flags.Var(moment{&within.Since}, "since", "events created at or after this time, or within this long (default: a day before --until)")
	flags.Var(moment{&within.Until}, "until", "events created before this time (default: now)")
	flags.BoolVar(&idsOnly, "ids", false, "print the id of every missing or out-of-order event, and send the report to standard error")
	return cmd
}

func (a *app) audit(ctx context.Context, cfg *config.Config, within audit.Range, idsOnly bool) error {
	ids, out := bufio.NewWriter(io.Discard), os.Stdout
	if idsOnly {
		ids, out = bufio.NewWriter(os.Stdout), os.Stderr
	}
	result, err := audit.Run(ctx, cfg, within, func(id string) error {
		_, err := fmt.Fprintln(ids, report.Line(id))
		return err
	})
	if err == nil {
		err = ids.Flush()
	}
	if err != nil {
		return err
	}
	return a.printTo(out, result)
}
