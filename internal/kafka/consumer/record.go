// Package consumer reads committed records from Kafka: never those of an open or aborted transaction, nor its markers.
package consumer

import (
	"fmt"
	"slices"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int
}

func (p Partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Index) }

// Offsets holds an offset for each partition.
type Offsets map[Partition]int64

// Record is a committed record. A nil Key or Value is null, which differs from empty.
// Its bytes are never overwritten, but keeping them keeps the whole response that they came in.
type Record struct {
	Offset  int64
	Time    time.Time
	Key     []byte
	Value   []byte
	Headers []event.Header
}

// Header returns the value of the first header of that name, or nil.
func (r *Record) Header(name string) []byte {
	if i := slices.IndexFunc(r.Headers, func(h event.Header) bool { return h.Name == name }); i >= 0 {
		return r.Headers[i].Value
	}
	return nil
}

// Chunk is a stretch of one partition. It has no records if the stretch held none that were committed.
type Chunk struct {
	Partition Partition
	Records   []Record
	// Next is the offset at which the stretch ends and reading goes on.
	Next int64
	// Expired counts the offsets just before the stretch that Kafka deleted before they could be read.
	Expired int64
}
