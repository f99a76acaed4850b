package batch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"time"
)

const (
	// headerSize includes the four bytes that give a record set's length in a request.
	headerSize = 4 + 61
	// lengthEnd and checksumEnd are where the bytes that those two fields describe begin.
	lengthEnd   = 4 + 8 + 4
	checksumEnd = lengthEnd + 4 + 1 + 4

	formatVersion    = 2
	transactionalBit = 1 << 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Producer identifies the writer, so that the broker can tell a resent batch from a new one.
type Producer struct {
	ID            int64
	Epoch         int16
	Transactional bool
}

// Codec compresses the records of a batch.
type Codec interface {
	Code() int8
	NewWriter(out io.Writer) io.WriteCloser
}

// Seal returns the batch as a record set, compressed unless codec is nil. The bytes belong to the batch.
func (b *Batch) Seal(producer Producer, sequence int32, codec Codec, now time.Time) ([]byte, error) {
	wire := b.bytes
	var attributes uint16
	if producer.Transactional {
		attributes |= transactionalBit
	}
	if codec != nil {
		if err := b.compress(codec); err != nil {
			return nil, fmt.Errorf("compress a batch: %w", err)
		}
		wire = b.compressed
		attributes |= uint16(codec.Code())
	}
	baseTime := b.baseTime
	if baseTime == 0 {
		baseTime = now.UnixMilli()
	}
	order, count := binary.BigEndian, uint32(len(b.entries))
	header := order.AppendUint32(wire[:0], uint32(len(wire)-4))
	header = order.AppendUint64(header, 0) // The broker assigns the offset.
	header = order.AppendUint32(header, uint32(len(wire)-lengthEnd))
	header = order.AppendUint32(header, ^uint32(0)) // And the leader's epoch.
	header = append(header, formatVersion, 0, 0, 0, 0)
	header = order.AppendUint16(header, attributes)
	header = order.AppendUint32(header, count-1)
	header = order.AppendUint64(header, uint64(baseTime))
	header = order.AppendUint64(header, uint64(baseTime+b.maxDelta))
	header = order.AppendUint64(header, uint64(producer.ID))
	header = order.AppendUint16(header, uint16(producer.Epoch))
	header = order.AppendUint32(header, uint32(sequence))
	order.AppendUint32(header, count)
	order.PutUint32(wire[checksumEnd-4:], crc32.Checksum(wire[checksumEnd:], castagnoli))
	return wire, nil
}

func (b *Batch) compress(codec Codec) error {
	out := bytes.NewBuffer(append(b.compressed[:0], b.bytes[:headerSize]...))
	writer := codec.NewWriter(out)
	if _, err := writer.Write(b.bytes[headerSize:]); err != nil {
		return err
	}
	err := writer.Close()
	b.compressed = out.Bytes()
	return err
}
