package event

import (
	"bytes"
	"time"
)

// Reason says why an event cannot be sent. Parked events store these words.
type Reason string

// The reasons to park an event.
const (
	TooLarge       Reason = "too_large"
	InvalidRecord  Reason = "invalid_record"
	TopicMissing   Reason = "topic_missing"
	TopicForbidden Reason = "topic_forbidden"
	UnusableRow    Reason = "unusable_row"
	// Behind marks an event that only waits for an earlier one of its key.
	Behind Reason = "behind_parked"
)

// Refusal is an event that cannot be sent for now. It owns its bytes.
type Refusal struct {
	Record    Record
	Committed time.Time
	Reason    Reason
	Detail    string
	// Source is set if no whole record could be made, so that a corrected mapping can try again.
	Source *SourceRow
}

// SourceRow is a row together with its shape.
type SourceRow struct {
	Columns []Column `json:"columns"`
	Values  Row      `json:"values"`
}

// Clone returns a record that shares no bytes with r.
func (r *Record) Clone() Record {
	clone := *r
	clone.Key, clone.Value = bytes.Clone(r.Key), bytes.Clone(r.Value)
	clone.Headers = make([]Header, len(r.Headers))
	for i, header := range r.Headers {
		clone.Headers[i] = Header{header.Name, bytes.Clone(header.Value)}
	}
	return clone
}

// Clone returns a row that shares no bytes with r.
func (r Row) Clone() Row {
	clone := make(Row, len(r))
	for i, value := range r {
		clone[i] = bytes.Clone(value)
	}
	return clone
}

// Size is the number of bytes in the row's values.
func (r Row) Size() (size int) {
	for _, value := range r {
		size += len(value)
	}
	return size
}
