package batch

import (
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

func TestDrainRestoresTheOrderOfOrdinals(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records := rapid.SliceOfN(rapid.Custom(drawRecord), 0, 60).Draw(t, "records")
		queues := make([][]*Batch, 4)
		for i := range records {
			queue := &queues[rapid.IntRange(0, len(queues)-1).Draw(t, "queue")]
			for len(*queue) == 0 || !(*queue)[len(*queue)-1].Add(&records[i], Entry{Ordinal: uint64(i)}, 1000) {
				*queue = append(*queue, New(0))
			}
		}
		// Refilling takes the memory that Drain has released, as it does in the sink.
		refilled := New(0)
		for entry, record := range Drain("orders", queues) {
			want := len(refilled.Entries())
			refilled.Add(record, entry, 1<<20)
			if entry.Ordinal != uint64(want) || !reflect.DeepEqual(record.Clone(), records[want]) {
				t.Fatalf("record %d is %+v with ordinal %d", want, record, entry.Ordinal)
			}
		}
		if len(refilled.Entries()) != len(records) {
			t.Fatalf("%d of %d records", len(refilled.Entries()), len(records))
		}
	})
}
