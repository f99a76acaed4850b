package parked

import (
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

func TestParkedEventsAlertUnlessAllWaitForATopicThatMayAppear(t *testing.T) {
	waiting := Group{Reason: event.TopicMissing, Count: 1, AlertAt: time.Now().Add(time.Hour)}
	for name, c := range map[string]struct {
		other    Group
		alerting int64
	}{
		"another that waits":     {waiting, 0},
		"one behind it":          {Group{Reason: event.Behind, Count: 1}, 0},
		"one whose wait is over": {Group{Reason: event.TopicMissing, Count: 1, AlertAt: time.Now().Add(-time.Second)}, 2},
		"one that is too large":  {Group{Reason: event.TooLarge, Count: 1}, 2},
	} {
		var summary Summary
		summary.Add(c.other)
		if summary.Add(waiting); summary.Alerting() != c.alerting {
			t.Errorf("%s: %d alert", name, summary.Alerting())
		}
	}
}
