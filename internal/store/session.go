package store

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// errLockLost means that another replica may lead by now.
var errLockLost = errors.New("the session that holds the lock has ended")

// Session is the connection on which a relay takes its lock and then does all its writing,
// so that one that has lost the lock can write nothing. Postgres ends it if it stays idle for postgres.EvictAfter.
type Session struct {
	key int64

	// heard is a moment at or after which Postgres is known to have heard from the session.
	heard atomic.Pointer[time.Time]

	mu   sync.Mutex
	conn *pgx.Conn
}

// Leased reports whether Postgres cannot yet have evicted the session for its silence. It never blocks.
func (s *Session) Leased() bool {
	const margin = time.Second
	heard := s.heard.Load()
	return heard != nil && time.Since(*heard) < postgres.EvictAfter-margin
}

// lockKey is shared by every release, so that they exclude each other.
func lockKey(name string) int64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte("outbox_relay:" + name))
	return int64(hash.Sum64())
}

// Open connects, without taking the lock.
func Open(ctx context.Context, cfg *config.Config) (*Session, error) {
	evict := fmt.Sprint(postgres.EvictAfter.Milliseconds())
	conn, err := postgres.Connect(ctx, cfg.Postgres, postgres.Settings{
		"idle_session_timeout":                evict,
		"idle_in_transaction_session_timeout": evict,
		"tcp_user_timeout":                    evict,
		// The idle timeouts do not run in the middle of a request, and tcp_user_timeout needs a packet to go unanswered.
		"tcp_keepalives_idle":     "2",
		"tcp_keepalives_interval": "2",
		// Waiting behind a migration would leave the session unable to do its other work.
		"lock_timeout":       "2s",
		"synchronous_commit": "on",
	})
	if err != nil {
		return nil, err
	}
	return &Session{key: lockKey(cfg.Name), conn: conn}, nil
}

// Close gives up the lock.
func (s *Session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	postgres.Close(s.conn)
}

// Do lends the connection to one caller at a time, for a short piece of work.
// Cancelling ctx lets that work finish, since interrupting it would close the connection and so drop the lock.
func (s *Session) Do(ctx context.Context, work func(context.Context, *pgx.Conn) error) error {
	return s.DoWithin(ctx, postgres.EvictAfter, work)
}

// DoWithin is Do with a time limit of the caller's choice.
func (s *Session) DoWithin(ctx context.Context, limit time.Duration, work func(context.Context, *pgx.Conn) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn.IsClosed() {
		return errLockLost
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	started := time.Now()
	err := work(ctx, s.conn)
	if err == nil {
		s.heard.Store(&started)
	}
	return err
}

// TryLock takes the lock if it is free. Waiting for it instead would hold a snapshot, and stop vacuum.
func (s *Session) TryLock(ctx context.Context) (locked bool, err error) {
	err = s.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT pg_try_advisory_lock($1)", s.key).Scan(&locked)
	})
	return locked, Explain(err, "try the lock")
}

// Ping succeeds only while the session, and so its lock, lasts.
func (s *Session) Ping(ctx context.Context) error {
	return s.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error { return conn.Ping(ctx) })
}

// IsLed reports whether some session holds the relay's lock.
func IsLed(ctx context.Context, db postgres.Querier, name string) (led bool, err error) {
	err = db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		AND (classid::bigint << 32 | objid::bigint) = $1)`, lockKey(name)).Scan(&led)
	return led, Explain(err, "look for the leader")
}
