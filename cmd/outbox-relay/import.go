package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/outbox-relay/outbox-relay/internal/command/debezium"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/telemetry/report"
)

type importReport struct{ *debezium.Imported }

func (r importReport) WriteText(text *report.Text) {
	for line := range strings.Lines(r.Config) {
		text.Row(strings.TrimSuffix(line, "\n"))
	}
}

func (a *app) importCommand() *cobra.Command {
	const example = "  outbox-relay import debezium connector.json --worker connect-distributed.properties > relay.yaml"
	var worker string
	command := &cobra.Command{
		Use:   "debezium CONNECTOR --worker WORKER",
		Short: "Print a config that takes over from a Debezium outbox connector",
		Long: `Print a config that takes over a Debezium outbox connector's slot and writes the same records.

CONNECTOR is Kafka Connect's REST JSON, a .properties file or a Strimzi KafkaConnector.
WORKER is the worker's .properties file or a Strimzi KafkaConnect; it often holds the converters.
A setting that would change the records and that the relay cannot reproduce is an error.`,
		Example: example,
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			imported, err := debezium.Import(args[0], worker)
			return a.finish(importReport{imported}, err)
		},
	}
	command.Flags().StringVar(&worker, "worker", "", "the Connect worker's settings `FILE`")
	_ = command.MarkFlagRequired("worker")
	parent := &cobra.Command{
		Use: "import", Short: "Print a config made from another tool's settings", Example: example,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return event.Mistakef("name what to import: outbox-relay import debezium CONNECTOR --worker WORKER")
		},
	}
	parent.AddCommand(command)
	return parent
}
