// Package delivery assembles the sink for one leader: with its mapping, its parked events and its topics.
package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/sink"
	"github.com/outbox-relay/outbox-relay/internal/sink/park"
	"github.com/outbox-relay/outbox-relay/internal/sink/topics"
	"github.com/outbox-relay/outbox-relay/internal/table"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// fencedPause lets a producer that has fenced this one commit. Two relays on one transactional id could otherwise
// fence each other for ever, with neither leaving the mark by which the newer one knows to give way.
const fencedPause = 3 * time.Second

// Delivery is what outlives a leader: the connections to Kafka, and what it has learned of Kafka's limits.
type Delivery struct {
	cfg    *config.Config
	state  *telemetry.State
	kafka  *broker.Client
	limits sink.Limits
}

// New connects to nothing yet.
func New(cfg *config.Config, state *telemetry.State) *Delivery {
	return &Delivery{cfg: cfg, state: state, kafka: broker.NewClient(cfg.Kafka)}
}

// Close ends the connections to Kafka.
func (d *Delivery) Close() { d.kafka.Close() }

// Leader is what a leader lends to its sink.
type Leader struct {
	// Session holds the lock.
	Session *store.Session
	Table   *table.Table
	// Stopping ends the wait for Kafka with which exactly-once delivery begins, and Failed hears of each failure in that wait.
	Stopping context.Context
	Failed   func(error)
}

// ShowParked gives the metrics the parked events, which needs no Kafka.
func (d *Delivery) ShowParked(ctx context.Context, session *store.Session) error {
	return park.NewLot(d.cfg, session, d.state.SetParked).Sync(ctx, nil)
}

// Run opens a sink, and calls feed with it. It returns when feed does or the sink fails.
func (d *Delivery) Run(ctx context.Context, leader Leader, feed func(context.Context, *Publisher) error) error {
	defer d.state.SetWaiting(telemetry.OnKafka, "")
	lot := park.NewLot(d.cfg, leader.Session, d.state.SetParked)
	keeper, err := topics.NewKeeper(ctx, leader.Session, d.cfg, d.state)
	if err != nil {
		return err
	}
	options := sink.Options{
		Client: d.kafka, Kafka: d.cfg.Kafka, TopicWait: d.cfg.Parking.TopicWait, Limits: &d.limits, Topics: keeper, Parker: lot,
		Observer: d.state, Leased: leader.Session.Leased,
		Replicate: func(ctx context.Context) error {
			return leader.Session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error { return store.Replicate(ctx, conn, d.cfg.Name) })
		},
	}
	var sent event.Position
	if d.cfg.Kafka.Delivery == config.ExactlyOnce {
		options.Transactions, sent, err = d.beginTerm(ctx, leader, lot)
	} else {
		err = lot.Abandon(ctx)
	}
	mapper := park.NewMapper(d.cfg, leader.Table)
	if err == nil {
		err = lot.DropStrayPieces(ctx)
	}
	if err == nil {
		err = lot.Remap(ctx, mapper)
	}
	if err != nil {
		return err
	}
	// The offsets only help to notice a later loss, so a failure to store them does not matter.
	defer func() { _ = keeper.Flush(ctx) }()
	err = sink.Run(ctx, options, func(ctx context.Context, live *sink.Sink) error {
		if err := lot.Sync(ctx, live); err != nil {
			return err
		}
		out := &Publisher{Sink: live, lot: lot, table: leader.Table, rowLimit: d.cfg.Source.MaxRowSize, sent: sent}
		d.state.WatchSink(func() time.Time { return live.Progress().Oldest })
		defer d.state.WatchSink(nil)
		return retry.WithBackground(ctx, func(ctx context.Context) error { return feed(ctx, out) },
			park.NewRetrier(lot, mapper, live, options).Run,
			func(ctx context.Context) error { return keeper.Serve(ctx, live.Repartition) },
			func(ctx context.Context) error { return keeper.Survey(ctx, d.kafka, live.Repartition) },
			func(ctx context.Context) error { return reportWaits(ctx, d.state, live, lot) })
	})
	if errors.Is(err, kafka.ProducerFenced) || errors.Is(err, kafka.InvalidProducerEpoch) {
		_ = retry.Sleep(ctx, fencedPause)
	}
	return err
}

// reportWaits tells operators what keeps events from Kafka.
func reportWaits(ctx context.Context, state *telemetry.State, live *sink.Sink, lot *park.Lot) error {
	defer state.SetWaiting(telemetry.OnParking, "")
	return retry.Every(ctx, time.Second, func() error {
		room := ""
		if lot.Full() {
			room = "room to park events: see `outbox-relay parked list`"
		}
		state.SetWaiting(telemetry.OnParking, room)
		state.SetWaiting(telemetry.OnKafka, live.WaitingFor())
		return nil
	})
}
