package store

import (
	"context"

	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// Migration is the change that Install would make to a schema of an earlier release.
type Migration struct {
	From, To int
	// Allowed says whether the connected role may make it.
	Allowed bool
}

// PendingMigration returns nil if the schema is absent or up to date.
func PendingMigration(ctx context.Context, db postgres.Querier) (*Migration, error) {
	version, err := readVersion(ctx, db)
	if err != nil || version == 0 || version == currentVersion {
		return nil, err
	}
	migration := &Migration{From: version, To: currentVersion}
	err = db.QueryRow(ctx, `SELECT has_schema_privilege('outbox_relay', 'CREATE') AND bool_and(pg_has_role(relowner, 'USAGE'))
		FROM pg_class WHERE relnamespace = 'outbox_relay'::regnamespace`).Scan(&migration.Allowed)
	return migration, err
}
