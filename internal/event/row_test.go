package event

import (
	"bytes"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/outbox-relay/outbox-relay/internal/seeded"
)

func TestALargeRowIsCopiedWholeAndHeldInPart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.OneOf(rapid.Just[[]byte](nil), rapid.SliceOfN(rapid.ByteRange(1, 255), 0, 100))
		row, limit := Row(rapid.SliceOfN(value, 1, 8).Draw(t, "row")), rapid.IntRange(8, 400).Draw(t, "limit")
		var stored bytes.Buffer
		held, err := (&LargeRow{Columns: len(row), In: bytes.NewReader(row.Pack()), ReadLength: ReadLength}).Copy(&stored, limit)
		if err != nil || held.Size() > limit {
			t.Fatalf("%d bytes are held, with error %v", held.Size(), err)
		}
		for i := range row {
			if omit := len(row[i]) > limit/len(row); IsOmitted(held[i]) != omit || !omit && !reflect.DeepEqual(held[i], row[i]) {
				t.Fatalf("%q is held as %q", row[i], held[i])
			}
		}
		if whole, err := Unpack(stored.Bytes()); err != nil || !reflect.DeepEqual(whole, row) {
			t.Fatalf("got %q, %v", whole, err)
		}
		if _, err := Unpack(stored.Bytes()[:stored.Len()-1]); err == nil {
			t.Fatal("a row that was cut short reads as whole")
		}
	})
}
