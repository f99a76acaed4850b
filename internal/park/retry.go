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

// Retry offers the parked events to Kafka until ctx ends: at once, at every interval, and when an operator asks.
// They go through a sink of their own, made from options, while live goes on holding their keys.
func (l *Lot) Retry(ctx context.Context, live *sink.Sink, options sink.Options) error {
	var due time.Time
	sizes := newSizeCheck(options)
	return retry.Every(ctx, requestPoll, func() error {
		if l.count() == 0 {
			return nil
		}
		var asked, done int64
		err := l.do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			return conn.QueryRow(ctx, "SELECT retry_asked, retry_done FROM outbox_relay.checkpoint WHERE name = $1", l.cfg.Name).Scan(&asked, &done)
		})
		if err != nil || asked == done && time.Now().Before(due) {
			return err
		}
		if asked != done {
			sizes.forget()
		}
		if err := l.drain(ctx, live, options, sizes); err != nil {
			return err
		}
		if due = time.Now().Add(l.cfg.Parking.RetryInterval); asked == done {
			return nil
		}
		return l.do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, "UPDATE outbox_relay.checkpoint SET retry_done = $2 WHERE name = $1", l.cfg.Name, asked)
			return err
		})
	})
}

// drain runs rounds for as long as they send something and leave something.
func (l *Lot) drain(ctx context.Context, live *sink.Sink, options sink.Options, sizes *sizeCheck) error {
	total := 0
	for sent := smallRound; sent > 0 && (l.count() > 0 || live.Holds()); total += sent {
		resume := func() {}
		if sent < smallRound {
			resume = pause(ctx, live)
		}
		r := round{lot: l, options: options, sizes: sizes}
		err := r.run(ctx)
		if sent = r.sent; err == nil || errors.Is(err, errKafkaSilent) {
			err = l.Sync(ctx, live)
		}
		resume()
		if err != nil {
			return err
		}
	}
	if total > 0 {
		slog.Info("published parked events", "events", total, "still_parked", l.count())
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
