package relay

import (
	"context"
	"errors"
	"log/slog"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// The reasons for a mode other than the one asked for, as the mode metric and status show them.
const (
	ReasonGap          = "gap"
	reasonEntering     = "entering_stream"
	reasonWALBudget    = "wal_budget"
	reasonCannotStream = "cannot_stream"
)

// announce tells operators the mode, and the reason if it is not the one asked for.
func (a *attempt) announce(ctx context.Context, mode, reason, detail string) error {
	if !a.row.setReport(store.Report{Mode: mode, Reason: reason, Detail: postgres.Text(detail)}) {
		return nil
	}
	if err := a.row.touch(ctx); err != nil {
		return err
	}
	a.state.SetMode(mode, reason)
	switch {
	case mode == telemetry.ModeStopped:
	case reason == "":
		slog.Info("relaying", "mode", mode, "table", a.table.Name.String())
	case reason == reasonEntering:
		slog.Info("relaying", "mode", mode, "reason", reason, "detail", detail)
	default:
		slog.Warn("polling in place of streaming", "mode", mode, "reason", reason, "detail", detail)
	}
	return nil
}

// working notes that the attempt has got somewhere, so that a later failure starts a new run of them.
func (a *attempt) working() {
	a.atGap = false
	a.backoff.Reset()
	a.trouble.Cleared("relaying again")
}

func (r *relay) failed(err error) {
	var gap *Gap
	if gap, r.atGap = errors.AsType[*Gap](err); r.atGap {
		message := "stopped at a gap: events may be missing"
		if gap.Kind == checkpoint.GapOlderShape {
			message = "stopped at rows that the config cannot map"
		}
		r.state.SetMode(telemetry.ModeStopped, ReasonGap)
		r.trouble.Failed(slog.LevelError, message, err)
		return
	}
	r.state.SetMode(telemetry.ModeConnecting, "")
	if errors.Is(err, postgres.ErrAuthentication) || errors.Is(err, broker.ErrAuthentication) {
		r.trouble.Failed(slog.LevelError, "authentication failed; retrying", err)
	} else {
		r.trouble.Failed(slog.LevelWarn, "relaying was interrupted; retrying", err)
	}
}
