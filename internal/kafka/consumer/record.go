// Package consumer reads committed records from Kafka: never those of an open or aborted transaction, nor its markers.
package consumer

import (
	"fmt"
	"maps"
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

// ByTopic arranges partitions as Kafka's requests do.
func ByTopic(partitions []Partition) map[string][]int32 {
	topics := map[string][]int32{}
	for _, p := range partitions {
		topics[p.Topic] = append(topics[p.Topic], int32(p.Index))
	}
	return topics
}

// Topics lists the topics of partitions, each once.
func Topics(partitions []Partition) []string { return slices.Collect(maps.Keys(ByTopic(partitions))) }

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

// Chunk is a range of offsets in one partition. It has no records if none of them was committed.
type Chunk struct {
	Partition Partition
	Records   []Record
	// Next is the first offset after the range.
	Next int64
	// Expired counts the offsets just before the range that Kafka deleted before they could be read.
	Expired int64
}
