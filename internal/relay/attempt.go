package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/sink/delivery"
	"github.com/outbox-relay/outbox-relay/internal/table"
	"github.com/outbox-relay/outbox-relay/internal/table/retention"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// stopGrace is how long an orderly stop may take to finish the transaction under way and flush.
const stopGrace = 10 * time.Second

var (
	errStopOverdue  = errors.New("the time for an orderly stop has run out")
	errTableChanged = errors.New("the outbox table has changed")
)

// attempt is one term as leader. When anything but Kafka fails, all of it is discarded.
type attempt struct {
	*relay
	// stopping ends when the attempt should wind down in good order, which stop asks for.
	stopping context.Context
	stop     context.CancelFunc
	// catchUpOnly ends the attempt where it would settle into streaming or polling.
	catchUpOnly bool

	session     *store.Session
	row         *checkpointRow
	server      postgres.Server
	table       *table.Table
	publication replication.Publication
	slotUse     slotUse
	// looking is held by each turn of the watch, and by what replaces the table and the row under it.
	looking sync.Mutex
	// leftOut is the condition on the rows that this attempt has chosen to begin without, if it has.
	leftOut string

	// These belong to the goroutine that reads the source.
	out     *delivery.Publisher
	publish event.Publish
	reader  *table.Reader
	// listing has the backfill's rows as they were where a new slot begins.
	listing *table.Listing
}

// attempt takes the lock, has prepare bring the stored row into order, and relays. It returns nil after an orderly stop.
func (r *relay) attempt(stopping context.Context, prepare func(*attempt, context.Context) error, catchUpOnly bool) error {
	a := &attempt{relay: r, catchUpOnly: catchUpOnly}
	a.stopping, a.stop = context.WithCancel(stopping)
	defer a.stop()
	var err error
	if a.session, err = store.Open(stopping, r.cfg); err != nil {
		return err
	}
	defer a.session.Close()
	// A restart would not cure a long wait in Postgres, so that counts as a turn of the loop.
	a.session.OnWait(func(what string) {
		r.state.Beat()
		r.state.SetWaiting(telemetry.OnSession, what)
	})
	a.row = &checkpointRow{cfg: r.cfg, session: a.session, state: r.state}
	if err := a.lead(stopping); err != nil {
		return err
	}
	r.state.SetLeader(true)
	defer r.state.SetLeader(false)
	defer a.closeReader()

	ctx, cancel := context.WithCancelCause(context.WithoutCancel(stopping))
	defer cancel(nil)
	context.AfterFunc(a.stopping, func() { time.AfterFunc(stopGrace, func() { cancel(errStopOverdue) }) })
	err = retry.WithBackground(ctx, func(ctx context.Context) error {
		if err := prepare(a, ctx); err != nil {
			return err
		}
		// A plain table's events are safe only once its slot exists, so that does not wait for Kafka.
		if !a.proven() {
			if err := a.stepIn(ctx); err != nil {
				return err
			}
		}
		return a.doubtGap(ctx, retry.WithBackground(ctx, a.deliver, a.retain, a.countLeftOut))
	}, a.watch)
	if gap, ok := errors.AsType[*Gap](err); ok {
		a.recordGap(ctx, gap)
		a.noteUnfitSequence(ctx, gap)
	}
	return err
}

// doubtGap leaves it to the next attempt to judge a change of the table that has kept a position from being stored.
// The statement that refused cannot tell whether the change was harmless.
func (a *attempt) doubtGap(ctx context.Context, err error) error {
	gap, ok := errors.AsType[*Gap](err)
	if !ok || a.catchUpOnly || gap.Kind != checkpoint.GapPublication && gap.Kind != checkpoint.GapTrackingLost {
		return err
	}
	if same, _ := ask(ctx, a, a.table.Unchanged); same {
		return err
	}
	return errTableChanged
}

// retain never fails, so that retention cannot disturb delivery. It rests while the tracking is broken.
func (a *attempt) retain(ctx context.Context) error {
	if !a.catchUpOnly && a.table.Tracked && a.table.Indexed {
		retention.Run(ctx, a.cfg, a.table, a.state.Expired)
	}
	return nil
}

// untilStopping derives a context for a wait that an orderly stop need not sit out.
func (a *attempt) untilStopping(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	release := context.AfterFunc(a.stopping, func() { cancel(context.Cause(a.stopping)) })
	return ctx, func() {
		release()
		cancel(nil)
	}
}

func (a *attempt) openReader(ctx context.Context) (reader *table.Reader, err error) {
	if a.reader == nil {
		a.reader, err = table.OpenReader(ctx, a.cfg, a.table)
	}
	return a.reader, err
}

func (a *attempt) closeReader() {
	if a.reader != nil {
		a.reader.Close()
		a.reader = nil
	}
}

// proven reports whether the table, and not only the slot, can tell which events are unsent.
func (a *attempt) proven() bool {
	return a.table.Tracked && a.row.get().FollowsTable()
}

// ask runs a query on the session and returns its result.
func ask[T any](ctx context.Context, a *attempt, query func(context.Context, postgres.Querier) (T, error)) (result T, err error) {
	err = a.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		result, err = query(ctx, conn)
		return err
	})
	return result, err
}
