package audit

// Verdict says where an event is.
type Verdict int64

// The verdicts. Kafka holds the events of the first two.
const (
	Published Verdict = iota
	OutOfOrder
	Missing
	Waiting
	Parked
	Discarded
	Expired
	Compacted
	Unknown
	verdicts
)

var verdictNames = [verdicts]string{"published", "out_of_order", "missing", "waiting", "parked", "discarded", "expired", "compacted", "unknown"}

// MarshalText gives the verdict's name.
func (v Verdict) MarshalText() ([]byte, error) { return []byte(verdictNames[v]), nil }

func (v Verdict) isFault() bool { return v == Missing || v == OutOfOrder }

var verdictWords = [verdicts]struct{ label, meaning string }{
	Published:  {"published", "in Kafka"},
	OutOfOrder: {"out of order", "in Kafka, but after a later event of the same key"},
	Missing:    {"missing", "passed by the relay, but not in Kafka"},
	Waiting:    {"waiting", "still on the way to Kafka"},
	Parked:     {"parked", "held back, as Kafka refuses it or an earlier event"},
	Discarded:  {"discarded", "given up by an operator"},
	Expired:    {"expired", "older than what Kafka's retention has kept"},
	Compacted:  {"compacted", "superseded in a compacted topic"},
	Unknown:    {"unknown", "passed by the relay; whether Kafka got it cannot be told"},
}
