package park

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/sink"
)

// Each write here is one statement. Between the statements of a pipeline no timeout of the server's runs,
// so a leader that froze there would keep the lock for ever.

// labels holds what the mapping and Kafka have said of some events, as one array for each column of the table.
type labels struct {
	ids, topics, keys [][]byte
	valueSizes        []int64
	reasons, details  []string
}

const (
	labelNames  = "event_id, topic, key, value_size, reason, detail"
	labelArrays = "@ids::bytea[], @topics::bytea[], @keys::bytea[], @value_sizes::bigint[], @reasons::text[], @details::text[]"
)

func (l *labels) add(refusal *event.Refusal) {
	record := &refusal.Record
	l.ids, l.topics, l.keys = append(l.ids, record.ID()), append(l.topics, append([]byte{}, record.Topic...)), append(l.keys, record.Key)
	l.valueSizes = append(l.valueSizes, max(int64(len(record.Value)), refusal.Pieces.Size))
	l.reasons, l.details = append(l.reasons, string(refusal.Reason)), append(l.details, postgres.Text(refusal.Detail))
}

func (l *Lot) args(labels *labels, more pgx.StrictNamedArgs) pgx.StrictNamedArgs {
	more["relay"], more["mapping"] = l.cfg.Name, l.mapping
	more["ids"], more["topics"], more["keys"] = labels.ids, labels.topics, labels.keys
	more["value_sizes"], more["reasons"], more["details"] = labels.valueSizes, labels.reasons, labels.details
	return more
}

// newRows holds the rest of some events that are being parked.
type newRows struct {
	labels
	digests, columns, values [][]byte
	piecesIDs, piecesSizes   []int64
	committed                []time.Time
	alertAt                  []pgtype.Timestamptz
	// shape is that of the last row.
	shape *event.Shape
}

func (n *newRows) add(refusal *event.Refusal) (err error) {
	source := refusal.Record.Source
	var columns []byte
	if source.Shape == n.shape {
		columns = n.columns[len(n.columns)-1]
	} else if columns, err = json.Marshal(source.Shape.Columns); err != nil {
		return err
	}
	// The digest covers every column, so that only a second copy of the same row is taken for one.
	values, digest := source.Values.Pack(), sha256.New()
	digest.Write(values)
	digest.Write(refusal.Pieces.Digest)
	// A row read from the table brings its created_at, which can be infinite.
	if year := refusal.Committed.Year(); year < 1970 || year > 9999 {
		refusal.Committed = time.Now()
	}
	n.labels.add(refusal)
	n.shape, n.digests, n.columns, n.values = source.Shape, append(n.digests, digest.Sum(nil)), append(n.columns, columns), append(n.values, values)
	n.piecesIDs, n.piecesSizes = append(n.piecesIDs, refusal.Pieces.ID), append(n.piecesSizes, refusal.Pieces.Size)
	n.committed, n.alertAt = append(n.committed, refusal.Committed), append(n.alertAt, pgtype.Timestamptz{Time: refusal.AlertAt, Valid: !refusal.AlertAt.IsZero()})
	return nil
}

// sizeSQL is the size of a parked event before Postgres compresses it. It reads no value that is stored apart.
const sizeSQL = `(length(topic)::bigint + coalesce(length(key), 0) + coalesce(length(row_columns), 0) + coalesce(length(row_values), 0)
	+ coalesce(pieces_size, 0) + coalesce(length(value), 0) + coalesce(length(headers), 0))`

// added is an event that was not parked already.
type added struct {
	*event.Refusal
	size int64
}

// insertNew parks events in order. Of one that is parked already, it drops the second set of pieces.
func (l *Lot) insertNew(ctx context.Context, db postgres.Querier, refusals []sink.Refusal, transaction int64) ([]added, error) {
	var n newRows
	byDigest := map[string]*event.Refusal{}
	for i := range refusals {
		if err := n.add(&refusals[i].Refusal); err != nil {
			return nil, err
		}
		byDigest[string(n.digests[i])] = &refusals[i].Refusal
	}
	const names = labelNames + ", digest, row_columns, row_values, committed_at, alert_at"
	rows, _ := db.Query(ctx, `
		WITH added AS (
			INSERT INTO outbox_relay.parked (relay, transaction, mapping, pieces_id, pieces_size, `+names+`)
			SELECT @relay::text, nullif(@transaction::bigint, 0), @mapping::bigint, nullif(pieces_id, 0), nullif(pieces_size, 0), `+names+`
			FROM unnest(@pieces_ids::bigint[], @pieces_sizes::bigint[], `+labelArrays+`,
			            @digests::bytea[], @columns::bytea[], @values::bytea[], @committed::timestamptz[], @alert_at::timestamptz[])
			WITH ORDINALITY AS new (pieces_id, pieces_size, `+names+`, turn) ORDER BY turn
			ON CONFLICT (relay, digest) DO NOTHING RETURNING digest, pieces_id, `+sizeSQL+` AS size
		), spare AS (
			DELETE FROM outbox_relay.parked_piece WHERE row_id = ANY (ARRAY(SELECT unnest(@pieces_ids::bigint[]) EXCEPT SELECT pieces_id FROM added))
		), counted AS (
			UPDATE outbox_relay.checkpoint SET parkings = parkings + 1 WHERE name = @relay AND @transaction <> 0
		)
		SELECT digest, size FROM added`, l.args(&n.labels, pgx.StrictNamedArgs{
		"transaction": transaction, "pieces_ids": n.piecesIDs, "pieces_sizes": n.piecesSizes, "digests": n.digests,
		"columns": n.columns, "values": n.values, "committed": n.committed, "alert_at": n.alertAt,
	}))
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (a added, err error) {
		var digest []byte
		err = row.Scan(&digest, &a.size)
		a.Refusal = byDigest[string(digest)]
		return a, err
	})
}

// relabel stores the events' labels anew. Each keeps its place in line.
func (l *Lot) relabel(ctx context.Context, db postgres.Querier, events []Event, labels *labels) error {
	positions := make([]int64, len(events))
	for i := range events {
		positions[i] = events[i].Position
	}
	_, err := db.Exec(ctx, `UPDATE outbox_relay.parked
		SET (mapping, `+labelNames+`) = (@mapping::bigint, new.event_id, new.topic, new.key, new.value_size, new.reason, new.detail)
		FROM unnest(@positions::bigint[], `+labelArrays+`) AS new (place, `+labelNames+`)
		WHERE relay = @relay AND position = place AND position = ANY (@positions)`, l.args(labels, pgx.StrictNamedArgs{"positions": positions}))
	return err
}

// storeReasons notes why Kafka has refused the events this time.
func (l *Lot) storeReasons(ctx context.Context, db postgres.Querier, events []*Event) error {
	var positions []int64
	var reasons, details []string
	for _, e := range events {
		positions, reasons, details = append(positions, e.Position), append(reasons, string(e.Reason)), append(details, postgres.Text(e.Detail))
	}
	_, err := db.Exec(ctx, `UPDATE outbox_relay.parked SET reason = new.reason, detail = new.detail
		FROM unnest($2::bigint[], $3::text[], $4::text[]) AS new (place, reason, detail)
		WHERE relay = $1 AND position = place AND position = ANY ($2)`, l.cfg.Name, positions, reasons, details)
	return err
}

// deleteSQL starts a statement that deletes the parked events which meet a condition, with their pieces.
// What follows can select the returned columns from gone.
func deleteSQL(condition, returning string) string {
	return `WITH gone AS (DELETE FROM outbox_relay.parked WHERE relay = $1 AND ` + condition + ` RETURNING pieces_id, ` + returning + `),
		pieces AS (DELETE FROM outbox_relay.parked_piece WHERE row_id = ANY (ARRAY(SELECT pieces_id FROM gone WHERE pieces_id IS NOT NULL)))`
}
