package audit

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
)

// withheld is an event that is parked or was discarded.
type withheld struct {
	verdict        Verdict
	id, topic      []byte
	reason, detail string
	committed      time.Time
}

// readWithheld visits the parked and discarded events, of one id and one key unless those are nil.
func (o *outbox) readWithheld(ctx context.Context, id, key []byte, visit func(withheld) error) error {
	if o.checkpoint == nil {
		return nil
	}
	const wanted = "WHERE relay = $1 AND ($2::bytea IS NULL OR event_id = $2) AND ($3::bytea IS NULL OR key = $3)"
	rows, _ := o.conn.Query(ctx, `
		SELECT $4::bigint, event_id, topic, reason, detail, committed_at FROM outbox_relay.parked `+wanted+`
		UNION ALL SELECT $5::bigint, event_id, topic, reason, format('discarded by %s at %s: %s', discarded_by, discarded_at::timestamptz(0), note), committed_at
		FROM outbox_relay.discarded `+wanted, o.cfg.Name, id, key, int64(Parked), int64(Discarded))
	var w withheld
	_, err := pgx.ForEachRow(rows, []any{(*int64)(&w.verdict), &w.id, &w.topic, &w.reason, &w.detail, &w.committed}, func() error { return visit(w) })
	return store.Explain(err, "read the parked and discarded events")
}
