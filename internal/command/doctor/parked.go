package doctor

import (
	"context"

	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/sink/park"
)

func (e *exam) checkParked(ctx context.Context) ([]Finding, error) {
	// The check of the schema reports one that is not current.
	if installed, _ := store.Installed(ctx, e.conn); !installed {
		return found(Skipped, "needs the schema outbox_relay"), nil
	}
	return passedUnless(park.CheckMapping(ctx, e.conn, park.NewMapper(e.cfg, e.table)), "the config gives every parked row a key and a topic")
}
