package topics

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
)

func TestWhereKeysGoAfterFreshMetadata(t *testing.T) {
	for name, c := range map[string]struct {
		cluster, id      string
		partitions       int
		follow, wentBack bool
		change           change
		used             int
	}{
		"the same":                             {cluster: "c", id: "b", partitions: 3, change: unchanged, used: 3},
		"more partitions":                      {cluster: "c", id: "b", partitions: 6, change: grown, used: 3},
		"more partitions, followed":            {cluster: "c", id: "b", partitions: 6, follow: true, change: grown, used: 6},
		"a broker that lags in partitions":     {cluster: "c", id: "b", partitions: 2, change: unchanged, used: 3},
		"a broker that shows the former topic": {cluster: "c", id: "a", partitions: 9, change: unchanged, used: 3},
		"made anew":                            {cluster: "c", id: "new", partitions: 6, change: replaced, used: 6},
		"made anew, and written to already":    {cluster: "c", id: "new", partitions: 6, wentBack: true, change: replaced, used: 3},
		"fewer partitions, with no topic ids":  {cluster: "c", partitions: 2, change: replaced, used: 2},
		"another cluster":                      {cluster: "d", id: "b", partitions: 6, change: replaced, used: 6},
	} {
		known := Topic{ClusterID: "c", ID: "b", Used: 3, Partitions: 3, formerID: "a", wentBack: c.wentBack}
		change := known.observe(c.cluster, broker.Topic{ID: c.id, Leaders: make([]string, c.partitions)}, c.follow)
		if change != c.change || known.Used != c.used {
			t.Errorf("%s: got change %d, and keys among %d partitions", name, change, known.Used)
		}
	}
}
