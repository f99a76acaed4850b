package sink

import (
	"cmp"
	"context"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// term is one leader's turn at exactly-once delivery.
type term struct {
	checkpoint.Term
	transactions *Transactions
	store        *parkedStore
}

// beginTerm takes over exactly-once delivery, and finds out how far earlier leaders have come.
func beginTerm(ctx context.Context, options Options, leader Leader, parked *parkedStore) (*term, error) {
	topic := options.Kafka.PositionTopic
	stored, err := leader.Terms.LoadTerm(ctx)
	if err != nil {
		return nil, err
	}
	transactions, marks, err := fence(ctx, options, leader, stored)
	if err != nil {
		return nil, err
	}
	// Had the lock passed on meanwhile, this relay would just have fenced the rightful leader. These writes then fail.
	if mark := stored.Trusted(marks); mark != nil {
		stored.Sent, err = mark.Position, leader.Parked.Commit(ctx, mark.Transaction)
	} else {
		stored.Term, err = checkpoint.NewTerm(), leader.Parked.Abort(ctx)
	}
	// A relay that gives way keeps its place in the topic, so that it finds the rival again at its next start.
	rivalled := stored.Rivalled(topic, marks)
	if !rivalled {
		stored.Writer = checkpoint.Writer{Term: checkpoint.NewTerm(), Since: cmp.Or(stored.Since, time.Now().UnixMicro())}
		stored.Topic, stored.Offset = topic, marks.End
	}
	if err == nil {
		err = leader.Terms.SaveTerm(ctx, stored)
	}
	if err == nil && rivalled {
		err = store.RivalError(topic)
	}
	parked.parkings.Store(stored.Parkings)
	return &term{stored, transactions, parked}, err
}

// fence ends the former leader's transaction and reads its marks. It waits for Kafka under the lock,
// so that the WAL budget is kept meanwhile.
func fence(ctx context.Context, options Options, leader Leader, stored checkpoint.Term) (*Transactions, checkpoint.Marks, error) {
	ctx, cancel := retry.Until(ctx, leader.Stopping)
	defer cancel()
	for backoff := (retry.Backoff{Min: 50 * time.Millisecond, Max: time.Second}); ; {
		var marks checkpoint.Marks
		transactions, err := OpenTransactions(ctx, options.Client, options.Kafka, options.Limits)
		if err == nil {
			marks, err = ReadMarks(ctx, options.Client, options.Kafka.PositionTopic, stored, true)
		}
		if err == nil || event.IsMistake(err) || ctx.Err() != nil {
			return transactions, marks, err
		}
		leader.Failed(err)
		if err := backoff.Wait(ctx); err != nil {
			return nil, marks, err
		}
	}
}
