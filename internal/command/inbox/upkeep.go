package inbox

import (
	"context"
	"fmt"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

const upkeepInterval = 5 * time.Second

// keepUp prunes marks and counts the rejected records. It is also how an idle process notices that the database has gone.
func (c *copier) keepUp(ctx context.Context, db *database) error {
	return retry.Every(ctx, upkeepInterval, func() error {
		for {
			var pruned int
			err := db.do(ctx, func(ctx context.Context) (err error) {
				pruned, err = c.tidy(ctx, db.conn)
				return err
			})
			if pruned == 0 || err != nil {
				return err
			}
		}
	})
}

func (c *copier) tidy(ctx context.Context, conn postgres.Querier) (pruned int, err error) {
	waiting, err := countRejected(ctx, conn, c.cfg.Inbox.Consumer)
	if err != nil {
		return 0, fmt.Errorf("count the rejected records: %w", err)
	}
	c.metrics.rejectedWaiting.Set(float64(waiting))
	if err := conn.QueryRow(ctx, "SELECT outbox_relay_inbox.prune($1, $2)", c.cfg.Inbox.Consumer, c.cfg.Inbox.Window).Scan(&pruned); err != nil {
		return 0, fmt.Errorf("prune marks: %w", err)
	}
	c.metrics.pruned.Add(float64(pruned))
	return pruned, nil
}
