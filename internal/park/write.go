package park

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/sink"
)

// Each write here is one statement. Between the statements of a pipeline no timeout of the server's runs,
// so a leader that froze there would keep the lock for ever.

// columns holds events as one array for each column of the table.
type columns struct {
	digests, ids, topics, keys, values, headers, sources [][]byte
	recordTimes                                          []pgtype.Timestamptz
	rules, placements                                    []int64
	reasons, details                                     []string
	committed                                            []time.Time
}

// unnestColumns takes the arrays of args, from $3 on.
const unnestColumns = `unnest($3::bytea[], $4::bytea[], $5::bytea[], $6::bytea[], $7::bytea[], $8::bytea[], $9::json[],
		$10::timestamptz[], $11::bigint[], $12::bigint[], $13::text[], $14::text[], $15::timestamptz[])
	WITH ORDINALITY AS new (digest, event_id, topic, key, value, headers, source_row,
		record_time, placement_rule, placement_value, reason, detail, committed_at, turn)`

func (c *columns) args(first, second any) []any {
	return []any{first, second, c.digests, c.ids, c.topics, c.keys, c.values, c.headers, c.sources,
		c.recordTimes, c.rules, c.placements, c.reasons, c.details, c.committed}
}

func (c *columns) add(refusal *event.Refusal) error {
	record := &refusal.Record
	headers, err := json.Marshal(record.Headers)
	var source []byte
	if err == nil && refusal.Source != nil {
		source, err = json.Marshal(refusal.Source)
	}
	topic, digest := append([]byte{}, record.Topic...), sha256.New()
	for _, part := range [][]byte{topic, record.Key, record.Value, headers, source} {
		_, _ = fmt.Fprintf(digest, "%t %d:", part == nil, len(part))
		digest.Write(part)
	}
	c.digests, c.ids, c.topics = append(c.digests, digest.Sum(nil)), append(c.ids, record.ID()), append(c.topics, topic)
	c.keys, c.values = append(c.keys, record.Key), append(c.values, record.Value)
	c.headers, c.sources = append(c.headers, headers), append(c.sources, source)
	c.recordTimes = append(c.recordTimes, pgtype.Timestamptz{Time: record.Timestamp, Valid: isPlausible(record.Timestamp)})
	c.rules, c.placements = append(c.rules, int64(record.Placement.Rule)), append(c.placements, int64(record.Placement.Value))
	c.reasons, c.details = append(c.reasons, string(refusal.Reason)), append(c.details, postgres.Text(refusal.Detail))
	// A row read from the table brings its created_at, which can be infinite.
	if !isPlausible(refusal.Committed) {
		refusal.Committed = time.Now()
	}
	c.committed = append(c.committed, refusal.Committed)
	return err
}

func isPlausible(moment time.Time) bool { return moment.Year() >= 1970 && moment.Year() <= 9999 }

// insertNew parks events in order, and returns those that were not parked already.
func insertNew(ctx context.Context, db postgres.Querier, relay string, refusals []sink.Refusal, transaction int64) ([]*event.Refusal, error) {
	var c columns
	byDigest := map[string]*event.Refusal{}
	for i := range refusals {
		if err := c.add(&refusals[i].Refusal); err != nil {
			return nil, err
		}
		byDigest[string(c.digests[i])] = &refusals[i].Refusal
	}
	const names = "digest, event_id, topic, key, value, headers, source_row, record_time, placement_rule, placement_value, reason, detail, committed_at"
	rows, _ := db.Query(ctx, `INSERT INTO outbox_relay.parked (relay, transaction, `+names+`)
		SELECT $1::text, nullif($2::bigint, 0), `+names+` FROM `+unnestColumns+` ORDER BY turn
		ON CONFLICT (relay, digest) DO NOTHING RETURNING digest`, c.args(relay, transaction)...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (*event.Refusal, error) {
		var digest []byte
		err := row.Scan(&digest)
		return byDigest[string(digest)], err
	})
}

// rewrite stores events anew, each in its old place in line and under its old digest.
func rewrite(ctx context.Context, db postgres.Querier, relay string, events []*Event) error {
	var c columns
	var positions []int64
	for _, e := range events {
		if err := c.add(&e.Refusal); err != nil {
			return err
		}
		positions = append(positions, e.Position)
	}
	_, err := db.Exec(ctx, `UPDATE outbox_relay.parked
		SET event_id = new.event_id, topic = new.topic, key = new.key, value = new.value, headers = new.headers,
		    source_row = new.source_row, record_time = new.record_time, placement_rule = new.placement_rule,
		    placement_value = new.placement_value, reason = new.reason, detail = new.detail
		FROM `+unnestColumns+` WHERE relay = $1 AND position = ($2::bigint[])[turn] AND position = ANY ($2)`, c.args(relay, positions)...)
	return err
}
