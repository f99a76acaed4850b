package sink

// Limits is what sinks have learned of how much Kafka takes at once. It outlives a sink, so that a retry sends less.
type Limits struct{}
