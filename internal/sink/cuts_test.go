package sink

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/outbox-relay/outbox-relay/internal/event"
	_ "github.com/outbox-relay/outbox-relay/internal/seeded"
)

func TestTransactionsCoverEveryRecordWithinTheLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit = 1000
		c := cuts{sizeLimit: limit}
		var sizes []int
		var committed uint64
		commit := func() {
			run, size := c.take(), 0
			for _, one := range sizes[committed:run.end] {
				size += one
			}
			if run.end == committed || size > limit && run.end > committed+1 || run.position.Ordinal != int64(run.end) {
				t.Fatalf("after %d of %v, the run is %+v", committed, sizes, run)
			}
			if !c.separates(run.end-1, run.end) || run.end > committed+1 && c.separates(committed, run.end-1) {
				t.Fatalf("batches would not end with the run %+v", run)
			}
			c.finish()
			committed = run.end
		}
		for _, size := range rapid.SliceOfN(rapid.IntRange(0, 2*limit), 1, 60).Draw(t, "sizes") {
			sizes = append(sizes, size)
			c.gather(size, event.Position{Ordinal: int64(len(sizes))}, uint64(len(sizes)))
			if rapid.IntRange(0, 4).Draw(t, "commit") == 0 {
				commit()
			}
		}
		for committed < uint64(len(sizes)) {
			commit()
		}
	})
}
