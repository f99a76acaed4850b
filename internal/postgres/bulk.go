package postgres

import (
	"bufio"
	"io"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

const (
	bulkBuffer = 256 << 10
	// smallestMessageLimit leaves room for messages other than rows.
	smallestMessageLimit = 64 << 10
)

// ForBulkReading reads through a large buffer, and refuses a row above the limit before allocating for it.
func ForBulkReading(rowLimit config.Size) Option {
	return func(c *pgx.ConnConfig) {
		c.MaxProtocolMessageBodyLen = max(int(rowLimit), smallestMessageLimit)
		c.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
			return pgproto3.NewFrontend(bufio.NewReaderSize(r, bulkBuffer), w)
		}
	}
}
