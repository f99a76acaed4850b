package event

import "hash/maphash"

// OrderKey names the events that must stay in order among themselves. It holds hashes, so that a set of them is small
// however long the keys are. Should two keys ever share one, the events of both merely wait for each other.
type OrderKey struct{ topic, key uint64 }

var orderSeed = maphash.MakeSeed()

// OrderKeyOf returns false for a null or empty key, which has no order.
func OrderKeyOf(topic string, key []byte) (OrderKey, bool) {
	return OrderKey{maphash.String(orderSeed, topic), maphash.Bytes(orderSeed, key)}, len(key) > 0
}

// OrderKey is OrderKeyOf the record.
func (r *Record) OrderKey() (OrderKey, bool) { return OrderKeyOf(r.Topic, r.Key) }
