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
	// Payload is the length of its record's value, Size that of all that is stored, and PiecesSize that of its pieces.
	Payload, Size, PiecesSize int64
}

// next loads the wanted events of the next page, without their pieces.
func (p *pager) next(ctx context.Context, wanted func(context.Context, candidate) bool) (events []Event, last bool, err error) {
	var candidates []candidate
	err = p.lot.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		// Keys can be large too, so the candidates are also bounded in bytes.
		rows, _ := conn.Query(ctx, `
			SELECT position, topic, key, reason, payload, size, pieces FROM (
				SELECT position, topic, key, reason, coalesce(value_size, length(value), 0) AS payload, `+sizeSQL+` AS size,
				       coalesce(pieces_size, 0) AS pieces,
				       sum(length(topic) + coalesce(length(key), 0)) OVER (ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
				FROM (SELECT * FROM outbox_relay.parked WHERE relay = $1 AND position > $2 AND `+p.condition+` ORDER BY position LIMIT $3) page
			) sized WHERE coalesce(before, 0) < $4 ORDER BY position`, p.lot.cfg.Name, p.after, pageEvents, pageBytes)
		candidates, err = pgx.CollectRows(rows, pgx.RowToStructByPos[candidate])
		return err
	})
	var positions []int64
	var size int64
	for _, c := range candidates {
		if size >= pageBytes {
			break
		}
		if p.after = c.Position; wanted(ctx, c) {
			positions, size = append(positions, c.Position), size+c.Size
		}
	}
	if len(positions) > 0 {
		err = p.lot.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
			events, err = load(ctx, conn, p.lot.cfg.Name, positions)
			return err
		})
	}
	return events, len(candidates) == 0, err
}
