package park

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/sink"
)

const (
	requestPoll = 500 * time.Millisecond
	// A busy key parks new events as fast as a round sends the old. Once a round is this small,
	// the next runs with the relay paused, for at most longestPause, so that the key can come free.
	smallRound   = 2000
	longestPause = 2 * time.Second
)

// Retrier offers the parked events to Kafka again. They go through a sink of their own, while the live one holds their keys.
type Retrier struct {
	lot     *Lot
	mapper  *Mapper
	live    *sink.Sink
	options sink.Options
	sizes   *sizeCheck
	// patience is how long a round waits for Kafka to confirm anything.
	patience time.Duration
}

// NewRetrier takes the options of the live sink.
func NewRetrier(lot *Lot, mapper *Mapper, live *sink.Sink, options sink.Options) *Retrier {
	return &Retrier{lot, mapper, live, options, newSizeCheck(options), shortestPatience}
}

// Run retries until ctx ends: at once, at every interval, and when an operator asks.
func (r *Retrier) Run(ctx context.Context) error {
	var retried time.Time
	l := r.lot
	return retry.Every(ctx, requestPoll, func() error {
		summary, interval := l.review(), l.cfg.Parking.RetryInterval
		if summary.Count == 0 {
			return nil
		}
		if summary.quiet() {
			interval = min(interval, time.Second)
		}
		var asked, done int64
		err := l.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			return conn.QueryRow(ctx, "SELECT retry_asked, retry_done FROM outbox_relay.checkpoint WHERE name = $1", l.cfg.Name).Scan(&asked, &done)
		})
		if err != nil || asked == done && time.Since(retried) < interval {
			return err
		}
		if asked != done {
			r.sizes.forget()
			r.options.Limits.Forget()
		}
		if err := r.drain(ctx); err != nil {
			return err
		}
		if retried = time.Now(); asked == done {
			return nil
		}
		return l.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, "UPDATE outbox_relay.checkpoint SET retry_done = $2 WHERE name = $1", l.cfg.Name, asked)
			return err
		})
	})
}

// drain runs rounds for as long as they send something and leave something.
func (r *Retrier) drain(ctx context.Context) error {
	total := 0
	for sent := smallRound; sent > 0 && (r.lot.count() > 0 || r.live.Holds()); total += sent {
		resume := func() {}
		if sent < smallRound {
			resume = pause(ctx, r.live)
		}
		round := round{lot: r.lot, mapper: r.mapper, sizes: r.sizes, patience: r.patience}
		err := round.run(ctx, r.options)
		if errors.Is(err, errKafkaSilent) {
			// Kafka may only have been slow, so the next round waits longer.
			r.patience, err = min(2*r.patience, longestPatience), nil
		} else if round.sent > 0 {
			r.patience = max(r.patience/2, shortestPatience)
		}
		if sent = round.sent; err == nil {
			err = r.lot.Sync(ctx, r.live)
		}
		resume()
		if err != nil {
			return err
		}
	}
	if total > 0 {
		slog.Info("published parked events", "events", total, "still_parked", r.lot.count())
	}
	return nil
}

// pause stops the sink's intake and lets it park what it has.
func pause(ctx context.Context, live *sink.Sink) (resume func()) {
	ctx, cancel := context.WithTimeout(ctx, longestPause)
	unpause := live.Pause()
	resumed := make(chan struct{})
	context.AfterFunc(ctx, func() {
		unpause()
		close(resumed)
	})
	// If this runs out of time, the key merely stays held for another round.
	_ = live.Flush(ctx)
	return func() {
		cancel()
		<-resumed
	}
}
