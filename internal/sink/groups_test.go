package sink

import (
	"testing"
	"time"
)

func TestATransactionCommitsInTheEndHoweverSlowKafkaIs(t *testing.T) {
	for name, c := range map[string]struct{ bytesPerSecond, recordSize int }{
		"many records":     {5 << 10, 256},
		"one large record": {100 << 10, 40 << 20},
	} {
		var limits transactionLimits
		limits.ended(largestTransactionSize, 1000, time.Millisecond, time.Minute, true)
		committed := false
		for range 8 {
			size, timeout := limits.size(), limits.timeout()
			records := max(size/c.recordSize, 1)
			took := time.Duration(records*c.recordSize/c.bytesPerSecond) * time.Second
			committed = took < timeout
			limits.ended(records*c.recordSize, records, min(took, timeout), timeout, committed)
		}
		if !committed {
			t.Errorf("%s: transactions still abort", name)
		}
	}
}
