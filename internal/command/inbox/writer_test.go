package inbox

import (
	"slices"
	"testing"

	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
)

// A segment's Next may be committed once that segment alone is stored, so it must not pass a record of a later one.
func TestSegmentsEndBeforeWhatTheyLeave(t *testing.T) {
	chunk := consumer.Chunk{Next: 99}
	for i, size := range []int{1, segmentBytes, 3 * queueBytes, segmentBytes / 2, segmentBytes / 2, 1} {
		chunk.Records = append(chunk.Records, consumer.Record{Offset: int64(10 * i), Value: make([]byte, size)})
	}
	var counts []int
	var ends []int64
	for len(chunk.Records) > 0 {
		var first segment
		if first, chunk = cutSegment(chunk); first.size > queueBytes {
			t.Errorf("a segment of weight %d can never enter the queue", first.size)
		}
		counts, ends = append(counts, len(first.Records)), append(ends, first.Next)
	}
	if !slices.Equal(counts, []int{2, 1, 2, 1}) || !slices.Equal(ends, []int64{20, 30, 50, 99}) {
		t.Errorf("got segments of %v records that end at %v", counts, ends)
	}
	if empty, _ := cutSegment(consumer.Chunk{Next: 7}); empty.Next != 7 {
		t.Errorf("a chunk without records ends at %d", empty.Next)
	}
}
