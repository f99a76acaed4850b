package relay

import (
	"context"

	"github.com/outbox-relay/outbox-relay/internal/sink/delivery"
)

// deliver opens the sink, and feeds it until the attempt stops.
func (a *attempt) deliver(ctx context.Context) error {
	leader := delivery.Leader{Session: a.session, Table: a.table, Stopping: a.stopping, Failed: a.failed}
	return a.delivery.Run(ctx, leader, func(ctx context.Context, out *delivery.Publisher) (err error) {
		out.AwaitStandby(a.server.SynchronousStandbys != "")
		if a.publish, err = out.Bind(a.table.Read()); err != nil {
			return err
		}
		a.out = out
		return a.follow(ctx)
	})
}

// follow reads the source. Once a snapshot of a tracked table is confirmed, the table can stand in for the slot.
func (a *attempt) follow(ctx context.Context) error {
	if !a.proven() {
		if err := a.followPlain(ctx); err != nil || !a.proven() || a.stopping.Err() != nil {
			return err
		}
	}
	return a.followTracked(ctx)
}
