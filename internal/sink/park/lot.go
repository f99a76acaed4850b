package park

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/time/rate"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/sink"
)

// Lot is the leader's side of the parked events. It writes on the session that holds the lock.
type Lot struct {
	cfg     *config.Config
	session *store.Session
	report  func(count int64, oldest time.Time)
	// logRate keeps a missing topic from writing a line for each of its events.
	logRate *rate.Limiter

	// mapping is the fingerprint of the mapping in use. Remap sets it.
	mapping  int64
	parkings atomic.Int64
	full     atomic.Bool

	// mu also keeps Park from completing while the held keys are being replaced.
	mu      sync.Mutex
	summary Summary
	// These count the part of the summary that belongs to the open Kafka transaction.
	unsettled, unsettledBytes int64
}

// NewLot returns a Lot that calls report whenever the parked events change.
func NewLot(cfg *config.Config, session *store.Session, report func(count int64, oldest time.Time)) *Lot {
	return &Lot{cfg: cfg, session: session, report: report, logRate: rate.NewLimiter(1, 100)}
}

func (l *Lot) count() int64 { return l.review().Count }

// review brings the metrics up to date.
func (l *Lot) review() Summary {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reportSummary()
	return l.summary
}

// reportSummary leaves out the count while all that is parked is within parking.topic_wait, so that no alert fires early.
func (l *Lot) reportSummary() {
	if l.summary.quiet() {
		l.report(0, l.summary.Oldest)
	} else {
		l.report(l.summary.Count, l.summary.Oldest)
	}
}

// Full reports whether Park is waiting for room.
func (l *Lot) Full() bool { return l.full.Load() }

// Parkings counts the statements that have ever parked events during a Kafka transaction, given the count so far by SetParkings.
func (l *Lot) Parkings() int64 { return l.parkings.Load() }

// SetParkings takes the stored count.
func (l *Lot) SetParkings(count int64) { l.parkings.Store(count) }

// Park stores refused events. While the lot is full it blocks, and the relay pauses behind it.
func (l *Lot) Park(ctx context.Context, refusals []sink.Refusal, transaction int64) error {
	for len(refusals) > 0 {
		events, bytes, err := l.awaitRoom(ctx)
		if err != nil {
			return err
		}
		// The last event may cross the limit in bytes, or a large one could never be parked.
		count := 0
		for ; count < min(events, len(refusals)) && bytes > 0; count++ {
			bytes -= int64(refusals[count].Record.Source.Values.Size()) + refusals[count].Pieces.Size
		}
		if err := l.insert(ctx, refusals[:count], transaction); err != nil {
			return fmt.Errorf("park events: %w", err)
		}
		refusals = refusals[count:]
	}
	return nil
}

func (l *Lot) awaitRoom(ctx context.Context) (events int, bytes int64, err error) {
	defer l.full.Store(false)
	var trouble retry.Trouble
	for {
		events, bytes = l.room()
		limit := fmt.Sprintf("parking.max_events is %d", l.cfg.Parking.MaxEvents)
		if events > 0 && bytes > 0 {
			trouble.Cleared("there is room to park events again")
			return events, bytes, nil
		} else if events > 0 {
			limit = fmt.Sprintf("parking.max_bytes is %s", l.cfg.Parking.MaxBytes)
		}
		l.full.Store(true)
		trouble.Failed(slog.LevelError, "the relay has paused, as too many events are parked",
			fmt.Errorf("%s: see `outbox-relay parked list`, then fix the cause, discard them or raise it", limit))
		if err := retry.Sleep(ctx, 200*time.Millisecond); err != nil {
			return 0, 0, err
		}
	}
}

// room leaves out the events of the open Kafka transaction, which could never make room for each other.
func (l *Lot) room() (events int, bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	limits := l.cfg.Parking
	return limits.MaxEvents - int(l.summary.Count-l.unsettled), int64(limits.MaxBytes) - (l.summary.Bytes - l.unsettledBytes)
}

func (l *Lot) insert(ctx context.Context, refusals []sink.Refusal, transaction int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var added []added
	err := l.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		added, err = l.insertNew(ctx, conn, refusals, transaction)
		return err
	})
	if err != nil {
		return err
	}
	if transaction != 0 {
		l.parkings.Add(1)
	}
	for _, e := range added {
		l.summary.add(group{e.Reason, 1, e.size, e.Committed, cmp.Or(e.AlertAt, time.Unix(0, 0))})
		if transaction != 0 {
			l.unsettled, l.unsettledBytes = l.unsettled+1, l.unsettledBytes+e.size
		}
		l.log(e.Refusal)
	}
	l.reportSummary()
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
	return l.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		var count, bytes int64
		err := conn.QueryRow(ctx, deleteSQL("position = ANY ($2)", sizeSQL+" AS size")+"SELECT count(*), coalesce(sum(size), 0) FROM gone",
			l.cfg.Name, positions).Scan(&count, &bytes)
		l.summary.Count, l.summary.Bytes = l.summary.Count-count, l.summary.Bytes-bytes
		l.reportSummary()
		return err
	})
}

// Settle keeps the events that were parked during a Kafka transaction that has committed, and forgets those of any
// other. The source gives these again, and they must then stand behind the earlier events that were aborted with them.
func (l *Lot) Settle(ctx context.Context, committed int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsettled, l.unsettledBytes = 0, 0
	return l.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, deleteSQL("transaction IS NOT NULL AND transaction <> $2", "position")+`
			UPDATE outbox_relay.parked SET transaction = NULL WHERE relay = $1 AND transaction = $2`, l.cfg.Name, committed)
		return store.Explain(err, "settle parked events")
	})
}

// Abandon is Settle for a leader that does not know which transaction has committed. If that forgets any event, it also
// ends the stored term, since a mark of that term may pass over the event.
func (l *Lot) Abandon(ctx context.Context) error {
	return l.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, deleteSQL("transaction IS NOT NULL", "position")+`
			UPDATE outbox_relay.checkpoint SET term = $2 WHERE name = $1 AND EXISTS (SELECT FROM gone)`, l.cfg.Name, checkpoint.NewTerm())
		return store.Explain(err, "settle parked events")
	})
}

// Sync counts the parked events afresh and, unless live is nil, has that sink hold back just their keys.
func (l *Lot) Sync(ctx context.Context, live *sink.Sink) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		summary, err := Summarize(ctx, conn, l.cfg.Name)
		if err != nil {
			return store.Explain(err, "use the parked events")
		}
		l.summary = summary
		l.reportSummary()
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
