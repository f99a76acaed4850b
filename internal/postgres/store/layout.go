package store

import (
	"context"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// These compare a stored layout with the catalog, in the statement that stores a position.
const (
	sameSequenceSQL = `(layout -> 'sequence' IS NULL OR EXISTS (SELECT FROM pg_sequence s
		WHERE s.seqrelid = (layout #>> '{sequence,oid}')::oid AND s.xmin::text = layout #>> '{sequence,xmin}'))`
	sameColumnsSQL = `coalesce(layout -> 'read' <@ (SELECT jsonb_object_agg(attname, attnum) FROM pg_attribute WHERE attrelid = outbox_table), true)`
	sameToastSQL   = `NOT EXISTS (SELECT FROM outbox_relay.checkpoint, jsonb_each_text(layout -> 'toast') noted
		WHERE name = $1 AND noted.value::oid <> (SELECT reltoastrelid FROM pg_class WHERE oid = noted.key::oid)
		  AND NOT EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = noted.key::oid))`
)

// SaveLayout replaces the layout in a relay's row.
func SaveLayout(ctx context.Context, db postgres.Querier, name string, layout checkpoint.Layout) error {
	_, err := db.Exec(ctx, "UPDATE outbox_relay.checkpoint SET layout = $2::jsonb WHERE name = $1", name, layout)
	return Explain(err, "note the table's layout")
}

// TrustSequence has every relay on a table take its sequence as it is now.
func TrustSequence(ctx context.Context, db postgres.Querier, table, sequence uint32) error {
	_, err := db.Exec(ctx, `UPDATE outbox_relay.checkpoint SET layout = jsonb_set(layout, '{sequence}',
			(SELECT jsonb_build_object('oid', seqrelid::bigint, 'xmin', s.xmin::text::bigint) FROM pg_sequence s WHERE seqrelid = $2))
		WHERE outbox_table::oid = $1`, table, sequence)
	return Explain(err, "note the table's sequence")
}
