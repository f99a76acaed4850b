package sink

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// transaction is the state of exactly-once delivery: committed <= sendBelow <= Sink.appended.
type transaction struct {
	// Records from committed up to sendBelow are in the open transaction. Later ones gather for the next.
	committed, sendBelow uint64
	cuts
	// token names the open transaction, and parkedToken the last one during which events were parked.
	token, parkedToken int64
	oldestUncommitted  time.Time
}

func (s *Sink) commitTransactions(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	transactions, limits := s.options.transactions, s.options.Limits
	marks := s.topic(transactions.id)
	for {
		if err := s.await(ctx, func() bool { return s.appended > s.committed && marks.placing }); err != nil {
			return err
		}
		run := s.cuts.take()
		if err := s.await(ctx, func() bool { return s.placedBelow(run.end) }); err != nil {
			return err
		}
		began, records := time.Now(), int(run.end-s.committed)
		err := s.commitOne(ctx, run, marks.lanes[0])
		limits.transactionEnded(run.size, records, time.Since(began), transactions.timeout, err == nil)
		if err != nil {
			return err
		}
		s.finish()
		s.sizeLimit, _ = limits.transactionLimits()
	}
}

// placedBelow reports whether each record below end has its partition, which a transaction must know in advance.
func (s *Sink) placedBelow(end uint64) bool {
	for l := range s.busy {
		if (l == l.topic.unplaced || !l.topic.placing) && l.first().Ordinal < end {
			return false
		}
	}
	return true
}

// commitOne sends a run of records, and its mark, in one transaction.
func (s *Sink) commitOne(ctx context.Context, run cut, marks *lane) error {
	transactions := s.options.transactions
	s.token, s.oldestUncommitted = 1+rand.Int64N(math.MaxInt64), time.Now()
	if err := s.queueMark(marks, run); err != nil {
		return err
	}
	for l := range s.busy {
		if committed := time.UnixMicro(l.first().Committed); committed.Before(s.oldestUncommitted) {
			s.oldestUncommitted = committed
		}
	}
	if err := s.addPartitions(ctx, run.end); err != nil {
		return err
	}
	s.sendBelow = run.end
	err := s.sendRun(ctx)
	token, parked := s.token, s.parkedToken == s.token
	if err == nil && parked {
		// The last mark must count these parkings too.
		if err = s.queueMark(marks, run); err == nil {
			err = s.sendRun(ctx)
		}
	}
	if err != nil {
		return err
	}
	if err := s.unlocked(func() error { return transactions.commit(ctx, s.options.Client) }); err != nil {
		return err
	}
	s.unreported.report(s.options.Observer, time.Now())
	if parked {
		if err := s.unlocked(func() error { return transactions.parked.commit(ctx, token) }); err != nil {
			return err
		}
	}
	s.committed, s.oldestUncommitted = run.end, time.Time{}
	s.announce()
	return nil
}

// sendRun waits until Kafka has the open transaction's records, or they are parked.
func (s *Sink) sendRun(ctx context.Context) error {
	s.push()
	return s.await(ctx, func() bool { return min(s.firstInLanes(), s.firstUnparked()) >= s.sendBelow })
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
			refused, err = s.options.transactions.add(ctx, s.options.Client, partitions)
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
	if !s.waitedOut(t, &why, time.Now()) {
		s.noteTrouble(fmt.Errorf("%s: %w", why.detail, refusal))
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
