package inbox

import (
	"slices"
	"testing"

	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
)

// A piece's Next may be committed once that piece alone is stored, so it must not pass a record of a later one.
func TestPiecesEndBeforeWhatTheyLeave(t *testing.T) {
	chunk := consumer.Chunk{Next: 99}
	for i, size := range []int{1, pieceBytes, 3 * laneBytes, pieceBytes / 2, pieceBytes / 2, 1} {
		chunk.Records = append(chunk.Records, consumer.Record{Offset: int64(10 * i), Value: make([]byte, size)})
	}
	var counts []int
	var ends []int64
	for len(chunk.Records) > 0 {
		var first piece
		if first, chunk = cutPiece(chunk); first.weight > laneBytes {
			t.Errorf("a piece of weight %d can never enter a lane", first.weight)
		}
		counts, ends = append(counts, len(first.Records)), append(ends, first.Next)
	}
	if !slices.Equal(counts, []int{2, 1, 2, 1}) || !slices.Equal(ends, []int64{20, 30, 50, 99}) {
		t.Errorf("got pieces of %v records that end at %v", counts, ends)
	}
	if empty, _ := cutPiece(consumer.Chunk{Next: 7}); empty.Next != 7 {
		t.Errorf("a chunk without records ends at %d", empty.Next)
	}
}
