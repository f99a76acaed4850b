package decode

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"
)

// reader checks every bound and remembers its first failure, after which it yields zeros.
type reader struct {
	data   []byte
	offset int
	err    error
}

var zeros [8]byte

func (r *reader) fail(problem string) {
	if r.err == nil {
		r.err = fmt.Errorf("malformed replication message: %s at byte %d of %d", problem, r.offset, len(r.data))
	}
	r.offset = len(r.data)
}

func (r *reader) bytes(count int) []byte {
	if count < 0 || count > len(r.data)-r.offset {
		r.fail("it ends too soon")
		return zeros[:]
	}
	end := r.offset + count
	taken := r.data[r.offset:end:end]
	r.offset = end
	return taken
}

func (r *reader) byte() byte      { return r.bytes(1)[0] }
func (r *reader) uint16() uint16  { return binary.BigEndian.Uint16(r.bytes(2)) }
func (r *reader) uint32() uint32  { return binary.BigEndian.Uint32(r.bytes(4)) }
func (r *reader) uint64() uint64  { return binary.BigEndian.Uint64(r.bytes(8)) }
func (r *reader) time() time.Time { return fromMicros(int64(r.uint64())) }

func (r *reader) string() string {
	text := r.bytes(bytes.IndexByte(r.data[r.offset:], 0))
	r.byte()
	return string(text)
}

const (
	// epoch is 2000-01-01 in Unix seconds. The protocol counts microseconds from then.
	epoch           = 946_684_800
	microsPerSecond = 1_000_000
)

// Time reads a timestamptz in binary format. The infinities read as far-off times.
func Time(value []byte) time.Time { return fromMicros(int64(binary.BigEndian.Uint64(value))) }

// Micros gives a time as the protocol counts it.
func Micros(t time.Time) int64 { return t.UnixMicro() - epoch*microsPerSecond }

func fromMicros(micros int64) time.Time {
	return time.Unix(micros/microsPerSecond+epoch, micros%microsPerSecond*1000)
}
