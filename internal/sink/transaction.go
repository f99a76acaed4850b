package sink

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// transactionTimeout bounds how long consumers wait behind the transaction of a relay that died with no successor.
const transactionTimeout = time.Minute

// transaction is the state of exactly-once delivery: committed <= sendBelow <= Sink.appended.
type transaction struct {
	// Records from committed up to sendBelow are in the open transaction. Later ones gather for the next.
	committed, sendBelow uint64
	// position belongs to the last record appended.
	position            event.Position
	token               int64
	parkedInTransaction bool
	oldestUncommitted   time.Time
}

func (s *Sink) commitTransactions(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	marks := s.topic(s.options.Transactions.id)
	for {
		if err := s.await(ctx, func() bool { return s.appended > s.committed && marks.placing && s.allPlaced() }); err != nil {
			return err
		}
		if err := s.commitOne(ctx, marks.lanes[0]); err != nil {
			return err
		}
	}
}

// allPlaced reports whether each record has its partition, which a transaction must know in advance.
func (s *Sink) allPlaced() bool {
	for l := range s.busy {
		if l == l.topic.unplaced {
			return false
		}
	}
	return true
}

// commitOne sends all that has gathered, and its mark, in one transaction.
func (s *Sink) commitOne(ctx context.Context, marks *lane) error {
	transactions, end, now := s.options.Transactions, s.appended, time.Now()
	s.token, s.parkedInTransaction, s.oldestUncommitted = 1+rand.Int64N(math.MaxInt64), false, now
	mark, err := s.markRecord()
	if err != nil {
		return err
	}
	s.enqueue(marks, mark, end-1, now.UnixMicro())
	for l := range s.busy {
		l.close()
		if committed := time.UnixMicro(l.first().Committed); committed.Before(s.oldestUncommitted) {
			s.oldestUncommitted = committed
		}
	}
	if err := s.addPartitions(ctx, end); err != nil {
		return err
	}
	s.sendBelow = end
	s.push()
	if err := s.await(ctx, func() bool { return min(s.firstInLanes(), s.firstUnparked()) >= end }); err != nil {
		return err
	}
	token, parked := s.token, s.parkedInTransaction
	err = s.unlocked(func() error {
		if err := transactions.commit(ctx, s.options.Client); err != nil || !parked {
			return err
		}
		return transactions.Committed(ctx, token)
	})
	if err == nil {
		s.committed, s.oldestUncommitted = end, time.Time{}
		s.announce()
	}
	return err
}

// addPartitions enrols the partitions that have records below end. Kafka enrols all or none.
func (s *Sink) addPartitions(ctx context.Context, end uint64) error {
	for backoff := topicBackoff; ; {
		partitions := map[string][]int32{}
		for l := range s.busy {
			if l.first().Ordinal < end {
				partitions[l.topic.name] = append(partitions[l.topic.name], l.partition)
			}
		}
		var refused map[string]error
		err := s.unlocked(func() (err error) {
			refused, err = s.options.Transactions.add(ctx, s.options.Client, partitions)
			return err
		})
		if err != nil || len(refused) == 0 {
			return err
		}
		for name, refusal := range refused {
			if err := s.topicNotEnrolled(s.topics[name], refusal, end); err != nil {
				return err
			}
		}
		if err := s.unlocked(func() error { return backoff.Wait(ctx) }); err != nil {
			return err
		}
	}
}

func (s *Sink) topicNotEnrolled(t *topic, refusal error, end uint64) error {
	why := topicCause(t.name, refusal)
	if !s.waitedOut(t, time.Now()) {
		s.noteTrouble(errors.New(why.detail))
		return nil
	}
	for _, l := range t.lanes {
		for len(l.batches) > 0 && l.first().Ordinal < end {
			if err := s.refuseFirst(l, why); err != nil {
				return err
			}
		}
	}
	return nil
}
