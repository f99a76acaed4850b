package sink

import (
	"testing"
	"time"
)

func TestRequestsShrinkAndAreTriedLargeAgainEverLessOften(t *testing.T) {
	const configured = 8 << 20
	var limits Limits
	now := time.Now()
	for _, lasts := range []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute} {
		limits.requestFailed(5<<20, now)
		limits.requestFailed(2<<20, now)
		if size, _ := limits.sizes(configured, now.Add(lasts-time.Second)); size != 1<<20 {
			t.Fatalf("the limit is %d within %s", size, lasts)
		}
		now = now.Add(lasts + time.Second)
		if size, _ := limits.sizes(configured, now); size != configured {
			t.Fatalf("the limit is %d after %s", size, lasts)
		}
	}
}

func TestATransactionCommitsInTheEndHoweverSlowKafkaIs(t *testing.T) {
	for name, c := range map[string]struct{ bytesPerSecond, recordSize int }{
		"many records":     {5 << 10, 256},
		"one large record": {100 << 10, 40 << 20},
	} {
		var limits Limits
		limits.transactionLimits()
		limits.transactionEnded(largestTransactionSize, 1000, time.Millisecond, time.Minute, true)
		committed := false
		for range 8 {
			size, timeout := limits.transactionLimits()
			records := max(size/c.recordSize, 1)
			took := time.Duration(records*c.recordSize/c.bytesPerSecond) * time.Second
			committed = took < timeout
			limits.transactionEnded(records*c.recordSize, records, min(took, timeout), timeout, committed)
		}
		if !committed {
			t.Errorf("%s: transactions still abort", name)
		}
	}
}
