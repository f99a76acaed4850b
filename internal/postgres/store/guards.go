package store

import (
	"context"

	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

const guardedSQL = "guards @> outbox_relay.guards(outbox_table)"

// TrustGuards takes the table's triggers as they are now, which makes the relay's row Guarded again.
func TrustGuards(ctx context.Context, db postgres.Querier, name string, table uint32) error {
	_, err := db.Exec(ctx, "UPDATE outbox_relay.checkpoint SET guards = outbox_relay.guards($2::oid) WHERE name = $1", name, table)
	return Explain(err, "note the table's triggers")
}

// IsGuarded reads a row's Guarded afresh.
func IsGuarded(ctx context.Context, db postgres.Querier, name string) (guarded bool, err error) {
	err = db.QueryRow(ctx, "SELECT "+guardedSQL+" FROM outbox_relay.checkpoint WHERE name = $1", name).Scan(&guarded)
	return guarded, Explain(err, "check the table's triggers")
}
