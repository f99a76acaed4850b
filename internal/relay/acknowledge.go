package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

const (
	storeInterval = time.Second
	// firstRound comes early, as the backlog's age is only a bound until then.
	firstRound = 100 * time.Millisecond
	// lastWriteGrace is how long after an overdue stop the last write may still begin.
	lastWriteGrace = 2 * time.Second
)

// keeper is the stream's way back: from Kafka's confirmations to the checkpoint row, and only then to the slot.
type keeper struct {
	markMu    sync.Mutex
	watermark *checkpoint.Watermark

	// storeMu guards the rest.
	storeMu sync.Mutex
	rounds  checkpoint.Rounds
	// awaited is an earlier reading. Once the safe LSN reaches it, all that had committed by then is sent.
	awaited *checkpoint.Reading
}

func (k *keeper) mark(note func(*checkpoint.Watermark)) {
	k.markMu.Lock()
	note(k.watermark)
	k.markMu.Unlock()
}

func (s *streamer) keep(ctx context.Context) error {
	wasProven := s.proven()
	for wait := firstRound; retry.Sleep(ctx, wait) == nil; wait = storeInterval {
		if err := s.round(ctx, false); err != nil && ctx.Err() == nil {
			return err
		}
		if !wasProven && s.proven() {
			s.in.Finish()
		}
	}
	return nil
}

// finish waits for Kafka, then stores and acknowledges. If Kafka takes too long, it still stores what is confirmed.
func (s *streamer) finish(ctx context.Context) error {
	flushErr := s.out.Flush(ctx)
	if flushErr != nil && !errors.Is(flushErr, errStopOverdue) {
		return flushErr
	}
	// The last write outlasts ctx, but not for ever, as it may be waiting for a standby that is away.
	storing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lastWriteGrace, cancel) })()
	return errors.Join(flushErr, s.round(storing, true))
}

// round looks at the server, and stores the safe LSN if that is due.
func (s *streamer) round(ctx context.Context, last bool) error {
	s.storeMu.Lock()
	defer s.storeMu.Unlock()
	reading, err := s.takeReading(ctx)
	if err != nil {
		return err
	}
	var safe event.LSN
	confirmed := s.out.Progress().Confirmed
	s.mark(func(w *checkpoint.Watermark) { safe = w.Confirm(confirmed) })
	s.noteSent(&reading, safe)
	next, due := s.rounds.Next(reading, safe, confirmed, last)
	if !due {
		return nil
	}
	row := s.row.get()
	// The safe LSN was read first, so an unchanged fingerprint here vouches for all of the stream before it.
	saved, err := s.row.saveIf(ctx, store.FingerprintIs(s.publication.FingerprintSQL()), func(row *store.Checkpoint) {
		row.LSN = next.LSN
		if seen := next.Confirmed; seen != nil && s.table.Tracked && !s.draining() && seen.Snapshot.Covers(row.Snapshot) {
			row.Snapshot, row.HighSeq = seen.Snapshot, max(row.HighSeq, seen.HighSeq)
		}
	})
	switch {
	case err != nil:
		return err
	case !saved:
		return publicationGap()
	case !last && !s.draining() && (row.Reason != ReasonUnreadable || next.LSN > row.LSN):
		s.working()
		if err := s.announce(ctx, telemetry.ModeWAL, "", ""); err != nil {
			return err
		}
	}
	return s.in.Acknowledge(next.LSN)
}

// takeReading also notices a changed publication while there is nothing to store, and a server that has begun
// to count the relay as a synchronous standby.
func (s *streamer) takeReading(ctx context.Context) (checkpoint.Reading, error) {
	var reading checkpoint.Reading
	server := s.server
	var snapshot, fingerprint string
	err := s.row.betweenWrites(func(writes int64) error {
		reading.At, reading.OwnWrites = time.Now(), writes
		return s.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			// The statement's snapshot is taken before any of its functions runs.
			return conn.QueryRow(ctx, `SELECT pg_current_snapshot()::text, `+s.table.HighSeqSQL()+`, pg_current_wal_insert_lsn() - '0/0',
			pg_current_wal_flush_lsn() - '0/0', current_setting('synchronous_standby_names'), `+s.publication.FingerprintSQL()).
				Scan(&snapshot, &reading.HighSeq, &reading.Inserted, &reading.Flushed, &server.SynchronousStandbys, &fingerprint)
		})
	})
	switch {
	case err != nil:
		return reading, store.Explain(err, "read the server's position")
	case fingerprint != s.row.get().Fingerprint:
		return reading, publicationGap()
	case server.TakesRelayForStandby():
		return reading, errors.New("synchronous_standby_names now matches the relay")
	}
	s.out.AwaitStandby(server.SynchronousStandbys != "")
	reading.Snapshot, err = checkpoint.ParseSnapshot(snapshot)
	return reading, err
}

func (s *streamer) noteSent(now *checkpoint.Reading, safe event.LSN) {
	if s.awaited == nil || now.Flushed <= safe {
		s.awaited = now
	}
	if s.awaited.Flushed > safe {
		return
	}
	s.state.SentThrough(s.awaited.At, currentWithin)
	if s.awaited == now {
		now = nil
	}
	s.awaited = now
}
