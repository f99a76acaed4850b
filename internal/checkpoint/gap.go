package checkpoint

// GapKind says why events may be missing. The checkpoint row stores these words.
type GapKind string

// The kinds of gap. NoGap is the zero value.
const (
	NoGap GapKind = ""

	GapRestored      GapKind = "restored"
	GapCopied        GapKind = "copied"
	GapTableReplaced GapKind = "table_replaced"

	GapSlotGone       GapKind = "slot_gone"
	GapSlotInvalid    GapKind = "slot_invalid"
	GapSlotAhead      GapKind = "slot_ahead"
	GapSlotUnreadable GapKind = "slot_unreadable"
	GapPublication    GapKind = "publication_changed"
	GapUnlogged       GapKind = "unlogged"
	// GapOlderShape is a row in the slot whose key or topic the config cannot find. Nothing is lost there.
	GapOlderShape GapKind = "older_shape"

	GapTrackingLost    GapKind = "tracking_lost"
	GapRowsRemoved     GapKind = "rows_removed"
	GapColumnReplaced  GapKind = "column_replaced"
	GapSequenceAltered GapKind = "sequence_altered"
	GapSequenceRewound GapKind = "sequence_rewound"
)

// Lasts reports whether a stored gap stands until an operator decides, although its signs may have gone.
func (k GapKind) Lasts() bool {
	return k == GapTrackingLost || k == GapRowsRemoved || k == GapSequenceRewound
}

// InStream reports whether only reading the slot shows the gap, or that it is over.
func (k GapKind) InStream() bool { return k == GapSlotUnreadable || k == GapOlderShape }
