package inbox

import (
	"context"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/time/rate"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

var sessionSettings = postgres.Settings{
	// Lag tools take the group's offset, which follows the commit, to mean that the rows are safe.
	"synchronous_commit": "on",
	// A relay writes to a database that was made read-only for lack of space, as that frees WAL. The inbox frees none.
	"default_transaction_read_only": postgres.Inherit,
	"work_mem":                      "16MB",
}

// session is one connection to Postgres, opened on first use. A statement may take any time while the server works on it.
type session struct {
	cfg  *config.Config
	conn *pgx.Conn
	// buffers are reused to encode parameters. pgx's Exec would leave five times their size as garbage.
	buffers [][]byte
}

// open connects unless that is done, and checks the schema. After an error, only close may follow.
func (s *session) open(ctx context.Context) (err error) {
	if s.conn != nil {
		return nil
	}
	watchdog, reminders := &postgres.Watchdog{Limit: postgres.SilenceLimit}, &rate.Sometimes{Interval: postgres.SilenceLimit}
	watchdog.OnWait("finish it", func(what string) {
		if what != "" {
			reminders.Do(func() { slog.Warn("waiting for a slow statement in Postgres", "waiting_for", what) })
		}
	})
	if s.conn, err = postgres.ConnectWatched(ctx, s.cfg.Postgres, sessionSettings, watchdog); err != nil {
		return err
	}
	return prepare(ctx, s.conn, s.cfg.Inbox)
}

func (s *session) close() {
	if s.conn != nil {
		postgres.Close(s.conn)
	}
}

// exec runs a statement that takes large arrays on the open session, and returns the number of rows that it changed.
func (s *session) exec(ctx context.Context, sql string, args ...any) (int, error) {
	statement, err := s.conn.Prepare(ctx, sql, sql)
	if err != nil {
		return 0, err
	}
	s.buffers = append(s.buffers, make([][]byte, max(len(args)-len(s.buffers), 0))...)
	for i, arg := range args {
		// An empty string in a nil buffer would be NULL, and one huge record must not hold its memory for ever.
		if s.buffers[i] == nil || cap(s.buffers[i]) > queueBytes {
			s.buffers[i] = []byte{}
		}
		if s.buffers[i], err = s.conn.TypeMap().Encode(statement.ParamOIDs[i], pgtype.BinaryFormatCode, arg, s.buffers[i][:0]); err != nil {
			return 0, err
		}
	}
	tag, err := s.conn.PgConn().ExecPrepared(ctx, statement.Name, s.buffers[:len(args)], []int16{pgtype.BinaryFormatCode}, nil).Close()
	return int(tag.RowsAffected()), err
}
