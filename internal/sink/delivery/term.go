package delivery

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/sink"
	"github.com/outbox-relay/outbox-relay/internal/sink/park"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

// beginTerm takes over exactly-once delivery, and returns how far earlier leaders have come.
func (d *Delivery) beginTerm(ctx context.Context, leader Leader, lot *park.Lot) (*sink.Transactions, event.Position, error) {
	topic := d.cfg.Kafka.PositionTopic
	term, err := store.Query(ctx, leader.Session, func(ctx context.Context, db postgres.Querier) (checkpoint.Term, error) {
		return store.LoadTerm(ctx, db, d.cfg.Name)
	})
	if err != nil {
		return nil, term.Sent, err
	}
	transactions, marks, err := d.openTransactions(ctx, leader, term)
	if err != nil {
		return nil, term.Sent, err
	}
	// Had the lock passed on meanwhile, this relay would just have fenced the rightful leader. These writes then fail.
	if mark := term.Trusted(marks); mark != nil {
		term.Sent, err = mark.Position, lot.Settle(ctx, mark.Transaction)
	} else {
		term.Term, err = checkpoint.NewTerm(), lot.Abandon(ctx)
	}
	// A relay that gives way keeps its place in the topic, so that it finds the rival again at its next start.
	rivalled := term.Rivalled(topic, marks)
	if !rivalled {
		term.Writer = checkpoint.Writer{Term: checkpoint.NewTerm(), Since: cmp.Or(term.Since, time.Now().UnixMicro())}
		term.Topic, term.Offset = topic, marks.End
	}
	if err == nil {
		err = leader.Session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error { return store.SaveTerm(ctx, conn, d.cfg.Name, term) })
	}
	if err == nil && rivalled {
		err = store.RivalError(topic)
	}
	lot.SetParkings(term.Parkings)
	transactions.Writer, transactions.Parked = term.Writer, lot
	return transactions, term.Sent, err
}

// openTransactions fences the former leader and reads its marks. It waits for Kafka under the lock,
// so that the WAL budget is kept meanwhile.
func (d *Delivery) openTransactions(ctx context.Context, leader Leader, stored checkpoint.Term) (*sink.Transactions, checkpoint.Marks, error) {
	ctx, cancel := retry.Until(ctx, leader.Stopping)
	defer cancel()
	for backoff := (retry.Backoff{Min: 50 * time.Millisecond, Max: time.Second}); ; {
		var marks checkpoint.Marks
		transactions, err := sink.OpenTransactions(ctx, d.kafka, d.cfg.Kafka, &d.limits)
		if err == nil {
			marks, err = sink.ReadMarks(ctx, d.kafka, d.cfg.Kafka.PositionTopic, stored, true)
		}
		if err == nil || event.IsMistake(err) || ctx.Err() != nil {
			return transactions, marks, err
		}
		leader.Failed(err)
		d.state.KafkaFailed()
		d.state.SetWaiting(telemetry.OnKafka, sink.DescribeFailure(err))
		if err := backoff.Wait(ctx); err != nil {
			return nil, marks, err
		}
	}
}
