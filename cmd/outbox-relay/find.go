package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/outbox-relay/outbox-relay/internal/command/audit"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/mapping"
)

func (a *app) findCommand() *cobra.Command {
	var query audit.Query
	cmd := &cobra.Command{
		Use:   "find EVENT_ID | --key KEY",
		Short: "Say where an event is: waiting, parked or published",
		Long: "Find looks in the table, among the parked events and in Kafka, where it reads only the key's partition if it can.\n" +
			"For an id that the table no longer holds it reads whole topics; --key, --topic and --since shorten that.\n" +
			"It exits 1 if there is no such event, or Kafka has lost it.",
		Example: "  outbox-relay find 0b7e2f0c-5f0e-4a55-9d1c-3a1f6a3c9e42 --config relay.yaml\n" +
			"  outbox-relay find --key order-7 --group billing --config relay.yaml",
		Args: cobra.MaximumNArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) error {
			query.ID = strings.TrimSpace(strings.Join(args, ""))
			return checkQuery(query)
		},
		RunE: a.configured(config.ForRelay, func(ctx context.Context, cfg *config.Config) error {
			return a.finish(audit.Find(ctx, cfg, query))
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&query.Key, "key", "", "the events with this `KEY`")
	flags.StringVar(&query.Group, "group", "", "also say whether the consumer group `GROUP` has read each event")
	flags.StringVar(&query.Topic, "topic", "", "look in `TOPIC` alone")
	flags.Var(timeFlag{&query.Since}, "since", "look no further back than this time, or this long, such as 2h")
	flags.IntVar(&query.Limit, "limit", 20, "show the latest `N` events")
	return cmd
}

func checkQuery(query audit.Query) error {
	switch {
	case query.ID == "" && query.Key == "":
		return event.Mistakef("say what to find: an event's id, or --key")
	case query.Limit < 1:
		return event.Mistakef("--limit is %d: give a number above zero", query.Limit)
	case query.Topic == "":
		return nil
	}
	if err := mapping.CheckTopic(query.Topic); err != nil {
		return event.Mistakef("--topic: %w", err)
	}
	return nil
}
