package main

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/outbox-relay/outbox-relay/internal/telemetry/report"
)

// version is stamped in by the build.
var version = "dev"

type versionReport struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (v versionReport) WriteText(text *report.Text) {
	text.Linef("outbox-relay %s (%s, %s)", v.Version, v.Go, v.Platform)
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  outbox-relay version --json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return a.print(versionReport{version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH})
		},
	}
}
