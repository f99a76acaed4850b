package park

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/time/rate"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/sink"
	"github.com/outbox-relay/outbox-relay/internal/store"
)

// queryTimeout allows for a buffer's worth of large events.
const queryTimeout = time.Minute

// Lot is the leader's side of the parked events. It writes on the session that holds the lock.
type Lot struct {
	cfg     *config.Config
	session *store.Session
	report  func(count int64, oldest time.Time)
	// logRate keeps a missing topic from writing a line for each of its events.
	logRate *rate.Limiter

	// mu also keeps Park from completing while the held keys are being replaced.
	mu      sync.Mutex
	summary Summary
	// unsettled counts those of the summary that belong to the open Kafka transaction.
	unsettled int64
}

// NewLot returns a Lot that calls report whenever the parked events change.
func NewLot(cfg *config.Config, session *store.Session, report func(count int64, oldest time.Time)) *Lot {
	return &Lot{cfg: cfg, session: session, report: report, logRate: rate.NewLimiter(1, 100)}
}

func (l *Lot) do(ctx context.Context, work func(context.Context, *pgx.Conn) error) error {
	return l.session.DoWithin(ctx, queryTimeout, work)
}

func (l *Lot) count() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.summary.Count
}

// Park stores refused events. While the lot is full it blocks, and the relay pauses behind it.
func (l *Lot) Park(ctx context.Context, refusals []sink.Refusal, transaction int64) error {
	for len(refusals) > 0 {
		room, err := l.awaitRoom(ctx)
		if err != nil {
			return err
		}
		room = min(room, len(refusals))
		if err := l.insert(ctx, refusals[:room], transaction); err != nil {
			return fmt.Errorf("park events: %w", err)
		}
		refusals = refusals[room:]
	}
	return nil
}

func (l *Lot) awaitRoom(ctx context.Context) (int, error) {
	var trouble retry.Trouble
	for {
		if room := l.cfg.Parking.MaxEvents - int(l.settledCount()); room > 0 {
			trouble.Cleared("there is room to park events again")
			return room, nil
		}
		trouble.Failed(slog.LevelError, "the relay has paused, as too many events are parked",
			fmt.Errorf("parking.max_events is %d: see `outbox-relay parked list`, then fix the cause, discard them or raise it", l.cfg.Parking.MaxEvents))
		if err := retry.Sleep(ctx, 200*time.Millisecond); err != nil {
			return 0, err
		}
	}
}

// settledCount leaves out the events of the open Kafka transaction, which could never make room for each other.
func (l *Lot) settledCount() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.summary.Count - l.unsettled
}

func (l *Lot) insert(ctx context.Context, refusals []sink.Refusal, transaction int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var added []*event.Refusal
	err := l.do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		added, err = insertNew(ctx, conn, l.cfg.Name, refusals, transaction)
		return err
	})
	if err != nil {
		return err
	}
	for _, refusal := range added {
		l.summary.add(refusal.Reason, 1, refusal.Committed)
		if transaction != 0 {
			l.unsettled++
		}
		l.log(refusal)
	}
	l.report(l.summary.Count, l.summary.Oldest)
	return nil
}

func (l *Lot) log(refusal *event.Refusal) {
	if refusal.Reason != event.Behind && l.logRate.Allow() {
		slog.Warn("parked an event; later ones of its key wait behind it",
			"id", string(refusal.Record.ID()), "topic", refusal.Record.Topic, "reason", refusal.Reason, "detail", refusal.Detail)
	}
}

// remove forgets events that Kafka has confirmed, which makes room at once. Their keys stay held until Sync.
func (l *Lot) remove(ctx context.Context, positions []int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		tag, err := conn.Exec(ctx, "DELETE FROM outbox_relay.parked WHERE relay = $1 AND position = ANY ($2)", l.cfg.Name, positions)
		l.summary.Count -= tag.RowsAffected()
		l.report(l.summary.Count, l.summary.Oldest)
		return err
	})
}

// Settle keeps the events that were parked during a Kafka transaction that has committed, and forgets those of any
// other. The source gives these again, and they must then stand behind the earlier events that were aborted with them.
func (l *Lot) Settle(ctx context.Context, committed int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsettled = 0
	return l.do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `
			WITH aborted AS (DELETE FROM outbox_relay.parked WHERE relay = $1 AND transaction IS NOT NULL AND transaction <> $2)
			UPDATE outbox_relay.parked SET transaction = NULL WHERE relay = $1 AND transaction = $2`, l.cfg.Name, committed)
		return store.Explain(err, "settle parked events")
	})
}

// Sync counts the parked events afresh and, unless live is nil, has that sink hold back just their keys.
func (l *Lot) Sync(ctx context.Context, live *sink.Sink) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		summary, err := Summarize(ctx, conn, l.cfg.Name)
		if err != nil {
			return store.Explain(err, "use the parked events")
		}
		l.summary = summary
		l.report(summary.Count, summary.Oldest)
		if live == nil {
			return nil
		}
		keys, err := heldKeys(ctx, conn, l.cfg.Name)
		if err == nil {
			live.Hold(keys)
		}
		return err
	})
}
