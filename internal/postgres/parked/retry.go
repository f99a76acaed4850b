package parked

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

const (
	answerPoll = 100 * time.Millisecond
	// takeoverWait lets a standby take the lock before a request counts as unheard.
	takeoverWait = time.Second
)

var errNoLeader = errors.New("no relay leads, so nothing was retried: one retries as soon as it starts, unless it is stopped at a gap")

// Retry asks the leader for a retry and waits for its end. It returns how many of the events that were parked have gone out.
func (a *Admin) Retry(ctx context.Context, timeout time.Duration) (published int64, err error) {
	var request, newest, before int64
	// Discarded events count on both sides, so that they do not pass for published.
	const discarded = "(SELECT count(*) FROM outbox_relay.discarded WHERE relay = $1)"
	err = a.conn.QueryRow(ctx, `
		WITH asked AS (UPDATE outbox_relay.checkpoint SET retry_asked = retry_asked + 1 WHERE name = $1 RETURNING retry_asked)
		SELECT (SELECT retry_asked FROM asked), coalesce(max(position), 0), count(*) + `+discarded+`
		FROM outbox_relay.parked WHERE relay = $1`, a.relay).Scan(&request, &newest, &before)
	if err != nil {
		return 0, store.Explain(err, "ask for a retry")
	}
	if err := a.awaitAnswer(ctx, request, timeout); err != nil {
		return 0, err
	}
	var after int64
	err = a.conn.QueryRow(ctx, "SELECT count(*) + "+discarded+" FROM outbox_relay.parked WHERE relay = $1 AND position <= $2", a.relay, newest).Scan(&after)
	return max(before-after, 0), store.Explain(err, "count parked events")
}

// awaitAnswer also ends once nothing is parked, as the leader then stops looking for requests.
func (a *Admin) awaitAnswer(ctx context.Context, request int64, timeout time.Duration) error {
	for start, lastLed := time.Now(), time.Now(); ; {
		var answered bool
		err := a.conn.QueryRow(ctx, `SELECT retry_done >= $2 OR NOT EXISTS (SELECT FROM outbox_relay.parked WHERE relay = $1)
			FROM outbox_relay.checkpoint WHERE name = $1`, a.relay, request).Scan(&answered)
		if answered || err != nil {
			return store.Explain(err, "wait for the retry")
		}
		led, err := store.IsLed(ctx, a.conn, a.relay)
		switch {
		case err != nil:
			return err
		case time.Since(start) > timeout:
			return fmt.Errorf("the relay has not finished the retry in %s, and goes on with it: see its log, or raise --timeout", timeout)
		case led:
			lastLed = time.Now()
		case time.Since(lastLed) > takeoverWait:
			return errNoLeader
		}
		if err := retry.Sleep(ctx, answerPoll); err != nil {
			return err
		}
	}
}
