package consumer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// Positions in a record batch of format 2.
const (
	lengthAt          = 8
	lengthEnd         = 12
	magicAt           = 16
	checksumAt        = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	firstTimeAt       = 27
	maxTimeAt         = 35
	producerAt        = 43
	countAt           = 57
	recordsAt         = 61
)

const (
	logAppendTime protocol.Attributes = 1 << 3
	// smallestRecord is the size of a record that holds nothing.
	smallestRecord = 7
)

// ErrUnreadable marks bytes in a partition that are no valid batch of records.
var ErrUnreadable = errors.New("unreadable record batch")

// batch is one whole record batch whose checksum holds.
// kafka-go's decoder will not do: it passes over a bad batch in silence, and forgets where a compacted one ends.
type batch []byte

// cutBatch splits off the first batch. It returns none if only a part of it is there, as at the end of a response.
func cutBatch(data []byte) (first batch, rest []byte, err error) {
	if len(data) <= magicAt {
		return nil, nil, nil
	}
	size := lengthEnd + int64(binary.BigEndian.Uint32(data[lengthAt:]))
	switch {
	case data[magicAt] != 2:
		return nil, nil, fmt.Errorf("%w: it has format %d, and only format 2 (Kafka 0.11 and later) is read", ErrUnreadable, data[magicAt])
	case size > int64(len(data)):
		return nil, nil, nil
	case size < recordsAt:
		return nil, nil, fmt.Errorf("%w: it is shorter than its header", ErrUnreadable)
	case crc32.Checksum(data[attributesAt:size], crc32.MakeTable(crc32.Castagnoli)) != binary.BigEndian.Uint32(data[checksumAt:]):
		return nil, nil, fmt.Errorf("%w: its checksum is wrong", ErrUnreadable)
	}
	return data[:size], data[size:], nil
}

func (b batch) int64(at int) int64  { return int64(binary.BigEndian.Uint64(b[at:])) }
func (b batch) uint32(at int) int64 { return int64(binary.BigEndian.Uint32(b[at:])) }
func (b batch) firstOffset() int64  { return b.int64(0) }
func (b batch) lastOffset() int64   { return b.firstOffset() + b.uint32(lastOffsetDeltaAt) }
func (b batch) producer() int64     { return b.int64(producerAt) }

func (b batch) attributes() protocol.Attributes {
	return protocol.Attributes(binary.BigEndian.Uint16(b[attributesAt:]))
}

// appendRecords appends those of a part's records that are at or after an offset.
func (b batch) appendRecords(records []Record, p part, from int64) ([]Record, error) {
	// The count is believed only as far as the bytes bear it out.
	expected := min(p.records, len(p.bytes)/smallestRecord)
	records = slices.Grow(records, expected)
	in := fields{rest: p.bytes, headers: make([]event.Header, 0, expected)}
	var previous []event.Header
	for range p.records {
		record := b.readRecord(&in, previous)
		if in.broken {
			return nil, errCutShort
		}
		if previous = record.Headers; record.Offset >= from {
			records = append(records, record)
		}
	}
	return records, nil
}

// readRecord shares header names with the previous record where it can, as they seldom differ.
func (b batch) readRecord(in *fields, previous []event.Header) Record {
	in.varint() // length
	in.take(1)  // attributes
	millis := b.int64(firstTimeAt) + in.varint()
	if b.attributes()&logAppendTime != 0 {
		millis = b.int64(maxTimeAt)
	}
	record := Record{Time: time.UnixMilli(millis), Offset: b.firstOffset() + in.varint(), Key: in.bytes(), Value: in.bytes()}
	count := in.varint()
	if count < 0 || count > int64(len(in.rest)) {
		in.broken = true
		return record
	}
	record.Headers = in.newHeaders(int(count))
	for i := range record.Headers {
		header := &record.Headers[i]
		if name := in.bytes(); i < len(previous) && previous[i].Name == string(name) {
			header.Name = previous[i].Name
		} else {
			header.Name = string(name)
		}
		header.Value = in.bytes()
	}
	return record
}

// fields reads a record's fields with every bound checked, and remembers a failure.
type fields struct {
	rest   []byte
	broken bool
	// headers has room for those of many records, which spares an allocation for each.
	headers []event.Header
}

func (f *fields) newHeaders(count int) []event.Header {
	start := len(f.headers)
	f.headers = append(f.headers, make([]event.Header, count)...)
	return slices.Clip(f.headers[start:])
}

func (f *fields) varint() int64 {
	value, n := binary.Varint(f.rest)
	if n <= 0 {
		f.broken = true
		return 0
	}
	f.rest = f.rest[n:]
	return value
}

func (f *fields) take(n int64) []byte {
	if n > int64(len(f.rest)) {
		f.broken = true
		return nil
	}
	taken := f.rest[:n:n]
	f.rest = f.rest[n:]
	return taken
}

func (f *fields) bytes() []byte {
	if n := f.varint(); n >= 0 {
		return f.take(n)
	}
	return nil
}
