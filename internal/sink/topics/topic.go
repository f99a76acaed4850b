// Package topics remembers, in the table outbox_relay.topic, what a relay knows of the topics that it writes to:
// among how many partitions it places keys, and how far Kafka has confirmed each partition.
package topics

import "github.com/outbox-relay/outbox-relay/internal/kafka/broker"

// Topic is a row of that table.
type Topic struct {
	Name, ClusterID, ID string
	// Keys are placed among the first Used of its Partitions.
	Used, Partitions int
	// Ends has an offset that each partition has reached.
	Ends []int64

	// wentBack is set if a partition has shown lost writes since the last metadata.
	wentBack bool
	// formerID is the id that the topic had before it was made anew, which a broker whose metadata lags may still show.
	formerID string
}

// change is what fresh metadata has shown of a topic.
type change int

const (
	unchanged change = iota
	// firstSeen is a topic that the relay has not written to before.
	firstSeen
	// replaced is a topic that was made anew, or is in another cluster. What Kafka had confirmed is gone.
	replaced
	// grown is one that has gained partitions.
	grown
)

// observe applies the metadata of a topic that exists. With follow, keys use new partitions at once.
func (t *Topic) observe(clusterID string, now broker.Topic, follow bool) change {
	count, wentBack := len(now.Leaders), t.wentBack
	t.wentBack = false
	// Partitions are never taken away. With the same id, fewer of them only show that a broker's metadata lags.
	another := clusterID != t.ClusterID || now.ID != t.ID && now.ID != "" && t.ID != "" || count < t.Partitions && now.ID == ""
	fresh := Topic{Name: t.Name, ClusterID: clusterID, ID: now.ID, Used: count, Partitions: count, formerID: t.ID}
	switch {
	case t.Partitions == 0:
		*t = fresh
		return firstSeen
	case another && clusterID == t.ClusterID && now.ID != "" && now.ID == t.formerID:
		return unchanged
	case another:
		if wentBack && !follow {
			// Events have gone into the new topic already, so their keys stay where they are.
			fresh.Used = min(t.Used, count)
		}
		*t = fresh
		return replaced
	case count > t.Partitions || follow && t.Used < t.Partitions:
		t.ID, t.Partitions = now.ID, max(count, t.Partitions)
		if follow {
			t.Used = t.Partitions
		}
		return grown
	case t.ID == "" && now.ID != "":
		t.ID = now.ID
		return firstSeen
	default:
		return unchanged
	}
}

func (t *Topic) end(partition int32) int64 {
	if t == nil || int(partition) >= len(t.Ends) {
		return 0
	}
	return t.Ends[partition]
}

func (t *Topic) setEnd(partition int32, end int64) {
	for int(partition) >= len(t.Ends) {
		t.Ends = append(t.Ends, 0)
	}
	t.Ends[partition] = end
}
