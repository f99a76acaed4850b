package delivery

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

const (
	// Postgres ends a session that has been silent for evictAfter. The relay trusts its lock for a second less.
	evictAfter = 8 * time.Second
	lease      = evictAfter - time.Second
	// queryLatency is the time that a statement takes each way.
	queryLatency = 300 * time.Microsecond
)

var errSessionEnded = errors.New("the session that holds the lock has ended")

// session is a leader's connection to the database, which holds the lock and runs one statement at a time.
type session struct {
	db    *database
	relay *relay
	// open ends when Postgres ends the session. The relay learns of that with its next statement.
	open context.Context
	end  func()
	turn chan struct{}
	// heard is when the last statement that succeeded began.
	heard   atomic.Pointer[time.Time]
	evicted atomic.Bool
}

// lockFor waits until the relay has the lock.
func (d *database) lockFor(r *relay) (*session, error) {
	if err := errors.Join(r.cutOff.pass(r.alive), d.down.pass(r.alive)); err != nil {
		return nil, err
	}
	select {
	case d.lock <- struct{}{}:
	case <-r.alive.Done():
		return nil, r.alive.Err()
	}
	s := &session{db: d, relay: r, turn: make(chan struct{}, 1)}
	s.open, s.end = context.WithCancel(r.alive)
	s.heard.Store(new(time.Now()))
	d.with(func() { d.holder = s })
	return s, nil
}

func (s *session) close() { s.db.with(func() { s.db.release(s) }) }

func (s *session) evict() {
	s.db.with(func() {
		s.evicted.Store(s.db.holder == s)
		s.db.release(s)
	})
}

func (s *session) leased() bool { return time.Since(*s.heard.Load()) < lease }

// peek runs work at once, and reports whether the session still has the lock.
func (s *session) peek(work func(*stored)) (held bool) {
	s.db.with(func() {
		if held = s.db.holder == s && s.open.Err() == nil; held {
			work(&s.db.stored)
		}
	})
	return held
}

func (s *session) read(ctx context.Context, work func(*stored)) error {
	return s.statement(ctx, func() {}, work)
}

// write commits only once the synchronous standby has all that was committed before.
func (s *session) write(ctx context.Context, work func(*stored)) error {
	return s.statement(ctx, s.awaitStandby, work)
}

func (s *session) awaitStandby() {
	var log []*entry
	if !s.db.synchronous || !s.peek(func(db *stored) { log = db.log }) {
		return
	}
	if s.db.standby.pass(s.open) != nil || sleep(s.open, 20*time.Millisecond) != nil {
		return
	}
	for i := len(log) - 1; i >= 0 && !log[i].replicated.Load(); i-- {
		defer log[i].replicated.Store(true)
	}
}

// statement runs wait, and then work unless the session has ended. As on a real session, ctx does not interrupt it,
// and after an error the work may have been done.
func (s *session) statement(ctx context.Context, wait func(), work func(*stored)) error {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	started := time.Now()
	s.travel()
	wait()
	done := s.peek(work)
	if s.travel(); !done || s.open.Err() != nil {
		return errSessionEnded
	}
	s.heard.Store(&started)
	return nil
}

func (s *session) travel() {
	time.Sleep(queryLatency)
	_ = s.relay.cutOff.pass(s.relay.alive)
}
