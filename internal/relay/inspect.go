package relay

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/sink/park"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

// inspect learns the server and the table, and checks the config against them.
func (a *attempt) inspect(ctx context.Context, conn *pgx.Conn) (err error) {
	if a.server, err = postgres.DescribeServer(ctx, conn); err != nil {
		return err
	}
	if a.table, err = table.Describe(ctx, conn, a.cfg); err != nil {
		return err
	}
	if _, err = a.table.Router(); err != nil {
		return err
	}
	a.state.SetTrackingBroken(a.table.TrackingFault() != nil)
	a.publication = replication.NewPublication(a.cfg, a.server)
	if err := CheckMode(a.cfg, a.server, a.table); err != nil && !a.lostTracking(ctx, conn) {
		return err
	}
	if err := store.Install(ctx, conn); err != nil {
		return err
	}
	return park.CheckMapping(ctx, conn, park.NewMapper(a.cfg, a.table))
}

// lostTracking reports whether the table is plain by accident. That is a gap to record, and not a mistake in the config.
func (a *attempt) lostTracking(ctx context.Context, conn *pgx.Conn) bool {
	row, err := store.Load(ctx, conn, a.cfg.Name)
	return err == nil && row != nil && !a.catchUpOnly && !a.table.Tracked && row.FollowsTable() && row.LSN == 0
}

// CheckMode fails if the server and the table do not allow what the config asks for.
func CheckMode(cfg *config.Config, server postgres.Server, t *table.Table) error {
	const track = "needs a tracked table, and %s is plain: run `outbox-relay init --track`"
	switch broken := t.TrackingFault(); {
	case !t.Tracked && cfg.Source.Mode == config.ModePoll && broken != nil:
		return event.Mistakef("source.mode poll needs a tracked table, and %w", broken)
	case !t.Tracked && cfg.Source.Mode == config.ModePoll:
		return event.Mistakef("source.mode poll "+track, t.Name)
	case !t.Tracked && cfg.Outbox.Retention > 0 && broken == nil:
		return event.Mistakef("outbox.retention "+track, t.Name)
	case t.Tracked && t.Partitioned && !t.HasReceipts():
		return event.Mistakef("partitioned table %s leaves no receipts, so events could go unnoticed with a partition: "+
			"run `outbox-relay init` as its owner, or have a DBA run the SQL that `init --print` gives", t.Name)
	case !t.Tracked || cfg.Source.Mode == config.ModeWAL:
		return replication.CheckServer(server)
	default:
		return nil
	}
}
