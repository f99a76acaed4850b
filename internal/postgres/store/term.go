package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// LoadTerm reads the part of the relay's row that exactly-once delivery keeps.
func LoadTerm(ctx context.Context, db postgres.Querier, name string) (t checkpoint.Term, err error) {
	err = db.QueryRow(ctx, "SELECT term, terms_since, term_topic, term_offset, sent_position, parkings FROM outbox_relay.checkpoint WHERE name = $1", name).
		Scan(&t.Term, &t.Since, &t.Topic, &t.Offset, &t.Sent, &t.Parkings)
	return t, Explain(err, "read the checkpoint")
}

// SaveTerm writes all of that but the count of parkings, which moves with the parked events.
func SaveTerm(ctx context.Context, db postgres.Querier, name string, t checkpoint.Term) error {
	_, err := db.Exec(ctx, "UPDATE outbox_relay.checkpoint SET (term, terms_since, term_topic, term_offset, sent_position) = ($2, $3, $4, $5, $6) WHERE name = $1",
		name, t.Term, t.Since, t.Topic, t.Offset, t.Sent)
	return Explain(err, "store the term")
}

// RivalError is the error for a term that is Rivalled.
func RivalError(topic string) error {
	return event.Mistakef("a relay in another database also keeps its position in topic %s, so the two fence each other: "+
		"set kafka.position_topic to a topic of this relay's own", topic)
}

// Replicate returns once synchronous standbys have every transaction that has committed so far. Locking a row writes
// WAL, without which a commit waits for no standby, and unlike an update leaves nothing to vacuum.
func Replicate(ctx context.Context, db postgres.Querier, name string) error {
	tag, err := db.Exec(ctx, "SELECT FROM outbox_relay.checkpoint WHERE name = $1 FOR KEY SHARE", name)
	if err == nil && tag.RowsAffected() == 0 {
		err = pgx.ErrNoRows
	}
	return Explain(err, "wait for the synchronous standby")
}
