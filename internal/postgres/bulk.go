package postgres

import (
	"bufio"
	"encoding/binary"
	"io"
	"time"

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

// Epoch is the moment from which the wire protocol counts time.
var Epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// Time reads a timestamptz in binary format. The infinities read as far-off times.
func Time(value []byte) time.Time {
	const micro = 1_000_000
	micros := int64(binary.BigEndian.Uint64(value))
	return time.Unix(micros/micro+Epoch.Unix(), micros%micro*1000)
}
