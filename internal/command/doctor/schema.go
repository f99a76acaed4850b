package doctor

import (
	"cmp"
	"context"

	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
)

func (e *exam) checkSchema(ctx context.Context) (_ []Finding, err error) {
	switch e.migration, err = store.PendingMigration(ctx, e.conn); {
	case err != nil:
		return nil, err
	case e.migration == nil:
		return found(Passed, "the schema outbox_relay needs no migration"), nil
	case e.migration.Allowed:
		return found(Passed, "the relay will migrate the schema outbox_relay from version %d to %d", e.migration.From, e.migration.To), nil
	default:
		return problem(Failed, "have a DBA run the SQL that `outbox-relay init --print` gives",
			"the schema outbox_relay must go from version %d to %d, and role %s does not own it", e.migration.From, e.migration.To, e.server.Role), nil
	}
}

// readingState adds to the needs of a check that reads the relay's stored state.
func (e *exam) readingState(needs func() string) func() string {
	return func() string { return cmp.Or(needs(), unless(e.migration == nil, "needs the schema to be migrated")) }
}
