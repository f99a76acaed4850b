package main

import (
	"bufio"
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/outbox-relay/outbox-relay/internal/command/audit"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
)

func (a *app) auditCommand() *cobra.Command {
	var within audit.Range
	var faults, orphans bool
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Compare the table with the topics",
		Long: "Audit looks in Kafka for every row of a time range, and reports missing, repeated and out-of-order events.\n" +
			"It tells a loss from an event that is waiting, parked, discarded, expired or compacted.\n" +
			"It also lists orphans: events in Kafka that the table lacks, as after a failover that lost their transaction.\n" +
			"It changes nothing, and exits 1 if events are missing or out of order.",
		Example: "  outbox-relay audit --config relay.yaml\n" +
			"  outbox-relay audit --since 7d --ids --config relay.yaml | outbox-relay replay --ids-file - --config relay.yaml",
		Args: cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			if faults && orphans {
				return event.Mistakef("--ids and --orphans both print ids: give one of them")
			}
			return checkRange(within.Since, within.Until)
		},
		RunE: a.configured(config.ForRelay, func(ctx context.Context, cfg *config.Config) error {
			return a.audit(ctx, cfg, within, faults, orphans)
		}),
	}
	flags := cmd.Flags()
	flags.Var(timeFlag{&within.Since}, "since", "events created at or after this time, or within this long (default: a day before --until)")
	flags.Var(timeFlag{&within.Until}, "until", "events created before this time (default: now)")
	flags.BoolVar(&faults, "ids", false, "print the id of every missing or out-of-order event, and send the report to standard error")
	flags.BoolVar(&orphans, "orphans", false, "likewise, print the id of every event that is in Kafka and not in the table")
	return cmd
}

func (a *app) audit(ctx context.Context, cfg *config.Config, within audit.Range, faults, orphans bool) error {
	ids, out := bufio.NewWriter(os.Stdout), os.Stdout
	lists := audit.Lists{Faults: io.Discard, Orphans: io.Discard}
	if faults {
		lists.Faults, out = ids, os.Stderr
	} else if orphans {
		lists.Orphans, out = ids, os.Stderr
	}
	result, err := audit.Run(ctx, cfg, within, lists)
	if err == nil {
		err = ids.Flush()
	}
	if err != nil {
		return err
	}
	return a.printTo(out, result)
}
