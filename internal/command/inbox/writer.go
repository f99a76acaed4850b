package inbox

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// writer runs statements that take large arrays. It keeps the buffers in which those are encoded,
// where pgx's Exec would grow new ones each time, and leave five times their size as garbage.
type writer struct {
	conn    *pgx.Conn
	buffers [][]byte
}

// exec returns the number of rows that the statement changed.
func (w *writer) exec(ctx context.Context, sql string, args ...any) (int, error) {
	statement, err := w.conn.Prepare(ctx, sql, sql)
	if err != nil {
		return 0, err
	}
	for i, arg := range args {
		// An empty string in a nil buffer would be NULL.
		if i == len(w.buffers) {
			w.buffers = append(w.buffers, []byte{})
		}
		// One huge record must not hold its memory for ever.
		if cap(w.buffers[i]) > laneBytes {
			w.buffers[i] = []byte{}
		}
		if w.buffers[i], err = w.conn.TypeMap().Encode(statement.ParamOIDs[i], pgtype.BinaryFormatCode, arg, w.buffers[i][:0]); err != nil {
			return 0, err
		}
	}
	tag, err := w.conn.PgConn().ExecPrepared(ctx, statement.Name, w.buffers[:len(args)], []int16{pgtype.BinaryFormatCode}, nil).Close()
	return int(tag.RowsAffected()), err
}
