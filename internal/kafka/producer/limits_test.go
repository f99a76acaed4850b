package producer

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
		if size := limits.current(configured, now.Add(lasts-time.Second)).request; size != 1<<20 {
			t.Fatalf("the limit is %d within %s", size, lasts)
		}
		now = now.Add(lasts + time.Second)
		if size := limits.current(configured, now).request; size != configured {
			t.Fatalf("the limit is %d after %s", size, lasts)
		}
	}
}

func TestForgettingALimitDoesNotMakeTheNextOneLastLonger(t *testing.T) {
	var limits Limits
	now := time.Now()
	for range 3 {
		limits.Forget()
		limits.requestFailed(2<<20, now)
	}
	if size := limits.current(8<<20, now.Add(time.Minute+time.Second)).request; size != 8<<20 {
		t.Errorf("the limit is still %d after a minute", size)
	}
}
