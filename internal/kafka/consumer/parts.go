package consumer

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
)

// maxRecordBytes is the most that a value in Postgres can hold.
const maxRecordBytes = 1 << 30

var errCutShort = fmt.Errorf("%w: a record is cut short", ErrUnreadable)

// part is some whole records of a batch, decompressed.
type part struct {
	bytes   []byte
	records int
}

// parts yields a batch's records about chunkBytes at a time, so that memory does not grow with what the batch
// decompresses to. An error ends it.
func (b batch) parts() iter.Seq2[part, error] {
	return func(yield func(part, error) bool) {
		body, err := b.open()
		if err != nil {
			yield(part{}, err)
			return
		}
		defer body.close()
		for left := int(b.uint32(countAt)); left > 0; {
			next, err := body.take(left)
			if !yield(next, err) || err != nil {
				return
			}
			left -= next.records
		}
	}
}

// batchBody is the records of a batch that have yet to be taken.
type batchBody struct {
	ready []byte
	// compressed gives what follows ready. It is nil if the batch is not compressed.
	compressed io.ReadCloser
}

func (b batch) open() (batchBody, error) {
	compression := b.attributes().Compression()
	if compression == 0 || b.uint32(countAt) == 0 {
		return batchBody{ready: b[recordsAt:]}, nil
	}
	codec := compression.Codec()
	if codec == nil {
		return batchBody{}, fmt.Errorf("%w: compression %d is not known", ErrUnreadable, compression)
	}
	return batchBody{compressed: codec.NewReader(bytes.NewReader(b[recordsAt:]))}, nil
}

func (b *batchBody) close() {
	if b.compressed != nil {
		_ = b.compressed.Close()
	}
}

// take returns at least one record, and at most limit.
func (b *batchBody) take(limit int) (part, error) {
	for {
		if whole := wholeRecords(b.ready, limit); whole.records > 0 {
			b.ready = b.ready[len(whole.bytes):]
			return whole, nil
		}
		if err := b.decompressMore(); err != nil {
			return part{}, err
		}
	}
}

// decompressMore fills a new buffer, since records that were taken point into the old one.
func (b *batchBody) decompressMore() error {
	if b.compressed == nil {
		return errCutShort
	}
	length, _ := binary.Varint(b.ready)
	if length > maxRecordBytes {
		return fmt.Errorf("%w: a record is larger than %d MiB", ErrUnreadable, maxRecordBytes>>20)
	}
	wanted := max(chunkBytes, length+binary.MaxVarintLen32)
	more, err := io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(b.ready), b.compressed), wanted))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	if len(more) <= len(b.ready) {
		return errCutShort
	}
	b.ready = more
	return nil
}

// wholeRecords returns the records at the start of data, up to limit and to about chunkBytes.
func wholeRecords(data []byte, limit int) part {
	size, records := 0, 0
	for ; records < limit && size < chunkBytes; records++ {
		length, n := binary.Varint(data[size:])
		if n <= 0 || length < 0 || length > int64(len(data)-size-n) {
			break
		}
		size += n + int(length)
	}
	return part{data[:size], records}
}
