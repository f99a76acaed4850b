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

// Row is the leader's access to the parts of its checkpoint row that the sink uses.
type Row struct {
	Session *Session
	Relay   string
}

func (r Row) LoadTerm(ctx context.Context) (checkpoint.Term, error) {
	return Query(ctx, r.Session, func(ctx context.Context, db postgres.Querier) (checkpoint.Term, error) {
		return LoadTerm(ctx, db, r.Relay)
	})
}

// SaveTerm leaves out the count of parkings, which moves with the parked events.
func (r Row) SaveTerm(ctx context.Context, t checkpoint.Term) error {
	return r.Session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "UPDATE outbox_relay.checkpoint SET (term, terms_since, term_topic, term_offset, sent_position) = ($2, $3, $4, $5, $6) WHERE name = $1",
			r.Relay, t.Term, t.Since, t.Topic, t.Offset, t.Sent)
		return Explain(err, "store the term")
	})
}

// RivalError is the error for a term that is Rivalled.
func RivalError(topic string) error {
	return event.Mistakef("a relay in another database also keeps its position in topic %s, so the two fence each other: "+
		"set kafka.position_topic to a topic of this relay's own", topic)
}

// Replicate returns once synchronous standbys have every transaction that has committed so far. Locking a row writes
// WAL, without which a commit waits for no standby, and unlike an update leaves nothing to vacuum.
func (r Row) Replicate(ctx context.Context) error {
	return r.Session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		tag, err := conn.Exec(ctx, "SELECT FROM outbox_relay.checkpoint WHERE name = $1 FOR KEY SHARE", r.Relay)
		if err == nil && tag.RowsAffected() == 0 {
			err = pgx.ErrNoRows
		}
		return Explain(err, "wait for the synchronous standby")
	})
}
