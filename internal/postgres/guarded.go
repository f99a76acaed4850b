package postgres

import (
	"io"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
)

// writeStep divides a large write, so that its progress over a slow link is not taken for silence.
const writeStep = 128 << 10

// guardedBy puts a watchdog around the driver's reads and writes. It must be the last option.
func guardedBy(watchdog *Watchdog) Option {
	return func(c *pgx.ConnConfig) {
		build := c.BuildFrontend
		c.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
			both := &guarded{watchdog, r.Read, w.Write}
			return build(both, both)
		}
	}
}

type guarded struct {
	watchdog    *Watchdog
	read, write func([]byte) (int, error)
}

func (g *guarded) Read(buffer []byte) (int, error) { return g.watchdog.Guard(g.read, buffer) }

func (g *guarded) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var count int
		count, err = g.watchdog.Guard(g.write, data[written:min(written+writeStep, len(data))])
		written += count
	}
	return written, err
}
