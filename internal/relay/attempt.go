package relay

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/park"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/retention"
	"github.com/outbox-relay/outbox-relay/internal/route"
	"github.com/outbox-relay/outbox-relay/internal/store"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

// stopGrace is how long an orderly stop may take to finish the transaction under way and flush.
const stopGrace = 10 * time.Second

var errStopOverdue = errors.New("the time for an orderly stop has run out")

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
	router      *route.Router
	publication replication.Publication
	lot         *park.Lot
	slotUse     slotUse

	// These belong to the goroutine that reads the source.
	out    publisher
	reader *table.Reader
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
	err = beside(ctx, func(ctx context.Context) error {
		if err := prepare(a, ctx); err != nil {
			return err
		}
		// A plain table's events are safe only once its slot exists, so that does not wait for Kafka.
		if !a.proven() {
			if err := a.stepIn(ctx); err != nil {
				return err
			}
		}
		return beside(ctx, a.deliver, a.retain)
	}, a.watch)
	if gap, ok := errors.AsType[*Gap](err); ok {
		a.recordGap(ctx, gap)
	}
	return err
}

// retain never fails, so that retention cannot disturb delivery.
func (a *attempt) retain(ctx context.Context) error {
	if !a.catchUpOnly {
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
