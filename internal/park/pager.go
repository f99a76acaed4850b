package park

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

const (
	pageEvents = 2000
	pageBytes  = 8 << 20
)

// pager walks the parked events that meet an SQL condition, in order and in pages of bounded size.
type pager struct {
	lot       *Lot
	condition string
	after     int64
}

// candidate is a parked event without its content.
type candidate struct {
	Position   int64
	Topic, Key []byte
	Reason     event.Reason
	// Payload is the value's length, and Size roughly the memory that the whole event takes.
	Payload, Size int
	// Unusable is set while no whole record can be made of its row.
	Unusable bool
}

// next loads the wanted events of the next page.
func (p *pager) next(ctx context.Context, wanted func(context.Context, candidate) bool) (events []Event, last bool, err error) {
	var candidates []candidate
	err = p.lot.do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		rows, _ := conn.Query(ctx, `
			SELECT position, topic, key, reason, coalesce(length(value), 0),
			       coalesce(length(value), 0)::bigint * CASE WHEN source_row IS NULL THEN 1 ELSE 3 END + length(headers)
			           + coalesce(pg_column_size(source_row), 0), source_row IS NOT NULL
			FROM outbox_relay.parked WHERE relay = $1 AND position > $2 AND `+p.condition+` ORDER BY position LIMIT $3`,
			p.lot.cfg.Name, p.after, pageEvents)
		candidates, err = pgx.CollectRows(rows, pgx.RowToStructByPos[candidate])
		return err
	})
	last = len(candidates) < pageEvents
	var positions []int64
	size := 0
	for _, c := range candidates {
		if size >= pageBytes {
			last = false
			break
		}
		if p.after = c.Position; wanted(ctx, c) {
			positions, size = append(positions, c.Position), size+c.Size
		}
	}
	if len(positions) > 0 {
		err = p.lot.do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
			events, err = Load(ctx, conn, p.lot.cfg.Name, "position = ANY ($2)", positions)
			return err
		})
	}
	return events, last, err
}
