package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/telemetry/report"
)

// app holds what all commands share.
type app struct {
	configFile string
	json       bool
	// started is set once the command line has been accepted, so an earlier error is one of usage.
	started bool
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "outbox-relay",
		Short:         "Publish the rows of a Postgres outbox table to Kafka",
		Example:       "  outbox-relay init --config relay.yaml\n  outbox-relay run --config relay.yaml",
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmd.ValidateRequiredFlags(); err != nil {
				return err
			}
			err := cmd.ValidateFlagGroups()
			a.started = err == nil
			return err
		},
	}
	root.PersistentFlags().StringVarP(&a.configFile, "config", "c", "", "YAML config `FILE`; OUTBOX_RELAY_* variables override it")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print the result, or the log, as JSON")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(
		a.inboxCommand(),
		a.initCommand(),
		a.runCommand(),
		a.doctorCommand(),
		a.statusCommand(),
		a.findCommand(),
		a.auditCommand(),
		a.parkedCommand(),
		a.recoverCommand(),
		a.replayCommand(),
		a.repartitionCommand(),
		a.teardownCommand(),
		a.importCommand(),
		a.healthCommand(),
		a.versionCommand(),
	)
	return root
}

// load reads the config for one use, and starts logging as it says.
func (a *app) load(use config.Use) (*config.Config, error) {
	cfg, err := config.Load(a.configFile, use)
	if err != nil {
		return nil, err
	}
	a.startLogging(cfg.Log)
	config.WarnOfTypos()
	return cfg, nil
}

// configured makes a command's RunE of work that needs the config.
func (a *app) configured(use config.Use, work func(context.Context, *config.Config) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		cfg, err := a.load(use)
		if err != nil {
			return err
		}
		return work(cmd.Context(), cfg)
	}
}

// reporting makes a command's RunE of work that needs the relay's config, and prints its result.
func reporting[R report.Report](a *app, work func(context.Context, *config.Config) (R, error)) func(*cobra.Command, []string) error {
	return a.configured(config.ForRelay, func(ctx context.Context, cfg *config.Config) error { return a.finish(work(ctx, cfg)) })
}

func (a *app) startLogging(cfg config.Log) {
	var level slog.Level
	_ = level.UnmarshalText([]byte(cfg.Level)) // The config has checked it.
	options := &slog.HandlerOptions{Level: level}
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, options)
	if a.json || cfg.Format == "json" {
		handler = slog.NewJSONHandler(os.Stderr, options)
	}
	slog.SetDefault(slog.New(handler))
}
