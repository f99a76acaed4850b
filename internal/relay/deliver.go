package relay

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/sink"
	"github.com/outbox-relay/outbox-relay/internal/sink/park"
	"github.com/outbox-relay/outbox-relay/internal/sink/topics"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// fencedPause lets a producer that has fenced this one commit. Two relays on one transactional id could otherwise
// fence each other for ever, with neither leaving the mark by which the newer one knows to give way.
const fencedPause = 3 * time.Second

// deliver opens the sink, and feeds it until the attempt stops.
func (a *attempt) deliver(ctx context.Context) error {
	defer a.state.SetWaiting(telemetry.OnKafka, "")
	keeper, err := topics.NewKeeper(ctx, a.session, a.cfg, a.state)
	if err != nil {
		return err
	}
	options := sink.Options{
		Client: a.kafka, Kafka: a.cfg.Kafka, TopicWait: a.cfg.Parking.TopicWait, Limits: &a.limits, Topics: keeper, Parker: a.lot,
		Observer: a.state, Leased: a.session.Leased, Replicate: a.replicate,
	}
	var sent event.Position
	if a.cfg.Kafka.Delivery == config.ExactlyOnce {
		options.Transactions, sent, err = a.beginTerm(ctx)
	} else {
		err = a.lot.Abandon(ctx)
	}
	mapper := park.NewMapper(a.cfg, a.table)
	if err == nil {
		err = a.lot.DropStrayPieces(ctx)
	}
	if err == nil {
		err = a.lot.Remap(ctx, mapper)
	}
	if err != nil {
		return err
	}
	// The offsets only help to notice a later loss, so a failure to store them does not matter.
	defer func() { _ = keeper.Flush(ctx) }()
	err = sink.Run(ctx, options, func(ctx context.Context, live *sink.Sink) error {
		if err := a.lot.Sync(ctx, live); err != nil {
			return err
		}
		router, err := a.table.Bind(a.table.Read())
		if err != nil {
			return err
		}
		live.AwaitStandby(a.server.SynchronousStandbys != "")
		a.out = publisher{
			Sink: live, lot: a.lot, tableShape: newShape(a.table.Read(), router),
			table: a.table, rowLimit: a.cfg.Source.MaxRowSize, sent: sent,
		}
		a.state.WatchSink(func() time.Time { return live.Progress().Oldest })
		defer a.state.WatchSink(nil)
		return beside(ctx, a.follow, park.NewRetrier(a.lot, mapper, live, options).Run,
			func(ctx context.Context) error { return keeper.Serve(ctx, live.Repartition) },
			func(ctx context.Context) error { return keeper.Survey(ctx, a.kafka, live.Repartition) },
			func(ctx context.Context) error { return reportWaits(ctx, a.state, live, a.lot) })
	})
	if errors.Is(err, kafka.ProducerFenced) || errors.Is(err, kafka.InvalidProducerEpoch) {
		_ = retry.Sleep(ctx, fencedPause)
	}
	return err
}

func (a *attempt) replicate(ctx context.Context) error {
	return a.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error { return store.Replicate(ctx, conn, a.cfg.Name) })
}

// reportWaits tells operators what keeps events from Kafka.
func reportWaits(ctx context.Context, state *telemetry.State, live *sink.Sink, lot *park.Lot) error {
	defer state.SetWaiting(telemetry.OnParking, "")
	return retry.Every(ctx, watchInterval, func() error {
		room := ""
		if lot.Full() {
			room = "room to park events: see `outbox-relay parked list`"
		}
		state.SetWaiting(telemetry.OnParking, room)
		state.SetWaiting(telemetry.OnKafka, live.WaitingFor())
		return nil
	})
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
