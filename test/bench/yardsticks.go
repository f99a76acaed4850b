package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

const plainCopy = "a plain COPY"

// copyRate is the rows a second at which Postgres sends the columns that make up a record.
func (r *rig) copyRate(o *outbox) float64 {
	conn := r.connect(o.URL()).PgConn()
	return rate(o.rows, func() {
		tag, err := conn.CopyTo(ctx, io.Discard, "COPY outbox (id, aggregatetype, aggregateid, payload) TO STDOUT")
		bed.Must(r.t, err)
		if int(tag.RowsAffected()) != o.rows {
			r.t.Fatalf("the table has %d of %d rows", tag.RowsAffected(), o.rows)
		}
	})
}

// walsenderRate is the inserts a second that reach a reader which only counts them. The server is fastest
// when that reader lets the socket fill between reads, which large rows do sooner. That can fail on a long link,
// so there the better of two readers counts.
func (r *rig) walsenderRate(o *outbox, via path) float64 {
	rest, buffer := 30*time.Millisecond, 128<<10
	if o.size > usual.size {
		rest, buffer = 10*time.Millisecond, 512<<10
	}
	count := func(rest time.Duration) float64 {
		return within(r, func(r *rig) float64 {
			stream := bufio.NewReaderSize(r.replicate(o, via, func(socket *net.TCPConn) io.Reader {
				if via.toPostgres == 0 {
					bed.Must(r.t, socket.SetReadBuffer(buffer))
				}
				return bufio.NewReaderSize(restingReader{socket, rest}, 128<<10)
			}), 1<<20)
			warmUp := o.rows / 4
			bed.Must(r.t, skipInserts(stream, warmUp))
			return rate(o.rows-warmUp, func() { bed.Must(r.t, skipInserts(stream, o.rows-warmUp)) })
		})
	}
	if via.toPostgres > 0 {
		return max(count(rest), count(0))
	}
	return count(rest)
}

// replicate returns the bytes of a replication stream that starts before the first row. reader lies beneath any TLS.
func (r *rig) replicate(o *outbox, via path, reader func(*net.TCPConn) io.Reader) net.Conn {
	slot := r.copySlot(o)
	// With no timeout at all, the server would look for a reply after each row.
	config, err := pgconn.ParseConfig(via.open(r).url(o) + "&replication=database&wal_sender_timeout=1h")
	bed.Must(r.t, err)
	config.DialFunc = func(_ context.Context, network, addr string) (net.Conn, error) {
		socket, err := net.Dial(network, addr)
		if err != nil {
			return nil, err
		}
		return readThrough{socket, reader(socket.(*net.TCPConn))}, nil
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	bed.Must(r.t, err)
	conn.Frontend().Send(&pgproto3.Query{
		String: fmt.Sprintf("START_REPLICATION SLOT %s LOGICAL 0/0 (proto_version '1', publication_names '%s')", slot, origin),
	})
	bed.Must(r.t, conn.Frontend().Flush())
	socket := conn.Conn()
	r.t.Cleanup(func() { _ = socket.Close() })
	bed.Must(r.t, socket.SetReadDeadline(time.Now().Add(10*time.Minute)))
	return socket
}

type readThrough struct {
	net.Conn
	reader io.Reader
}

func (c readThrough) Read(buffer []byte) (int, error) { return c.reader.Read(buffer) }

type restingReader struct {
	socket *net.TCPConn
	rest   time.Duration
}

func (r restingReader) Read(buffer []byte) (int, error) {
	n, err := r.socket.Read(buffer)
	if err == nil && r.rest > 0 && n < min(len(buffer), 32<<10) {
		r.wakeAfter(1 << 20)
		time.Sleep(r.rest)
		r.wakeAfter(1)
	}
	return n, err
}

// wakeAfter keeps fewer bytes from waking Go's poller.
func (r restingReader) wakeAfter(bytes int) {
	if raw, err := r.socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes) })
	}
}

func skipInserts(stream *bufio.Reader, count int) error {
	// A message has a type and a length. In CopyData follow XLogData's type, three 64-bit fields and pgoutput's type.
	const frame, kindAt = 5, 5 + 1 + 3*8
	for count > 0 {
		head, err := stream.Peek(frame)
		if err != nil {
			return err
		}
		size := 1 + int(binary.BigEndian.Uint32(head[1:]))
		if head, err = stream.Peek(min(size, 512)); err != nil {
			return err
		}
		switch {
		case head[0] == 'E':
			return fmt.Errorf("the walsender failed: %q", head[frame:])
		case head[0] == 'd' && head[frame] == 'w' && head[kindAt] == 'I':
			count--
		}
		if _, err := stream.Discard(size); err != nil {
			return err
		}
	}
	return nil
}
