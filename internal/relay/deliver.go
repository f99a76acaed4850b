package relay

import (
	"context"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/sink"
)

// deliver opens the sink, and feeds it until the attempt stops.
func (a *attempt) deliver(ctx context.Context) error {
	options := sink.Options{Client: a.kafka, Kafka: a.cfg.Kafka, TopicWait: a.cfg.Parking.TopicWait, Limits: &a.limits, Parker: a.lot, Observer: a.state}
	var last sink.Mark
	if a.cfg.Kafka.Delivery == config.ExactlyOnce {
		transactions, err := a.openTransactions(ctx)
		if err != nil {
			return err
		}
		options.Transactions, transactions.Committed, last = transactions, a.lot.Settle, transactions.Last
	}
	if err := a.lot.Settle(ctx, last.Transaction); err != nil {
		return err
	}
	if err := a.lot.Remap(ctx); err != nil {
		return err
	}
	return sink.Run(ctx, options, func(ctx context.Context, live *sink.Sink) error {
		if err := a.lot.Sync(ctx, live); err != nil {
			return err
		}
		a.out = publisher{Sink: live, sent: last.Position}
		a.state.WatchSink(func() time.Time { return live.Progress().Oldest })
		defer a.state.WatchSink(nil)
		return beside(ctx, a.follow, func(ctx context.Context) error { return a.lot.Retry(ctx, live, options) })
	})
}

// openTransactions waits for Kafka under the lock, so that the WAL budget is kept meanwhile.
func (a *attempt) openTransactions(ctx context.Context) (*sink.Transactions, error) {
	ctx, cancel := a.untilStopping(ctx)
	defer cancel()
	for backoff := (retry.Backoff{Min: 50 * time.Millisecond, Max: time.Second}); ; {
		transactions, err := sink.OpenTransactions(ctx, a.kafka, a.cfg.Kafka)
		if err == nil {
			// Had the lock passed on meanwhile, this relay would just have fenced the rightful leader.
			return transactions, a.session.Ping(ctx)
		}
		if isFatal(err) || ctx.Err() != nil {
			return nil, err
		}
		a.failed(err)
		if err := backoff.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

// follow reads the source. Once a snapshot of a tracked table is confirmed, the table can stand in for the slot.
func (a *attempt) follow(ctx context.Context) error {
	if !a.proven() {
		if err := a.followPlain(ctx); err != nil || !a.proven() || a.stopping.Err() != nil {
			return err
		}
	}
	return a.followTracked(ctx)
}
