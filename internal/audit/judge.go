package audit

import "slices"

// joiner takes entries in byEvent's order, and gives each row what Kafka and the parking hold of it.
// An event that has no row comes out as its first record, or as its parked entry.
type joiner struct {
	emit func(entry) error
	// lead is the most by which a record's time precedes its row's: how far the database's clock runs ahead.
	lead int64

	event digest
	// withheld is the event's parked entry, and claimed says that a row has taken its verdict.
	withheld entry
	claimed  bool
	// last is the event's first record in one topic, until a row takes its place. It counts the copies.
	last *entry
}

func (j *joiner) add(e entry) error {
	if e.event != j.event {
		if err := j.finish(); err != nil {
			return err
		}
		j.event = e.event
	}
	if j.last != nil && j.last.topic != e.topic {
		if err := j.release(); err != nil {
			return err
		}
	}
	switch {
	case e.source == fromParking:
		// An event that was discarded once and is parked again is parked.
		if j.withheld.verdict != Parked {
			j.withheld = e
		}
	case e.source == fromTable:
		return j.addRow(e)
	case j.last == nil:
		e.copies, j.last = 1, &e
	default:
		j.last.copies++
	}
	return nil
}

func (j *joiner) addRow(row entry) error {
	switch last := j.last; {
	case last == nil:
	case last.source == fromKafka:
		row.partition, row.offset, row.copies = last.partition, last.offset, last.copies
		if row.time != 0 {
			j.lead = max(j.lead, row.time-last.time)
		}
	default:
		// Rows that share an id take a copy each. Which one is not known, so the later rows' order goes unjudged.
		if last.copies > 1 {
			row.partition, row.offset, row.copies, row.rank, last.copies = last.partition, last.offset, last.copies-1, 0, 1
		}
		if err := j.release(); err != nil {
			return err
		}
	}
	if row.copies == 0 {
		row.verdict = j.withheld.verdict
	}
	j.last, j.claimed = &row, true
	return nil
}

func (j *joiner) release() error {
	last := j.last
	if j.last = nil; last == nil {
		return nil
	}
	return j.emit(*last)
}

// finish ends the event under way.
func (j *joiner) finish() error {
	err := j.release()
	if err == nil && j.withheld.verdict != Published && !j.claimed {
		err = j.emit(j.withheld)
	}
	j.withheld, j.claimed = entry{}, false
	return err
}

// judge takes joined entries in byKey's order, and gives each row its verdict.
type judge struct {
	topics []*topic
	// ordered says that rank is the order in which a key's events must arrive.
	ordered bool
	// stampedByColumn says that records' times need not rise along a partition.
	stampedByColumn bool
	lead            int64
	// sentBefore is the time before which rows count as confirmed, whatever their traits.
	sentBefore int64

	key   digest
	topic int64
	later later
}

// later is what a key's events after the present one have shown.
type later struct {
	published, tombstone bool
	// stray is the time of the latest record that has no row.
	stray int64
	// first has the lowest offset in each partition.
	first map[int64]int64
}

func (j *judge) judge(e *entry) {
	if e.key != j.key || e.topic != j.topic || e.key == (digest{}) {
		j.key, j.topic, j.later = e.key, e.topic, later{}
	}
	switch {
	case e.source == fromKafka:
		j.later.stray = max(j.later.stray, e.time)
	case e.copies > 0:
		j.judgePresent(e)
	case e.verdict == Published:
		e.verdict = j.judgeAbsent(e)
	}
}

func (j *judge) judgePresent(e *entry) {
	t := j.topics[e.topic]
	j.later.published = true
	first, overtaken := j.later.first[e.partition]
	switch {
	case !j.ordered || e.rank == 0 || t.compacted:
	case overtaken && first < e.offset:
		// Where the first copy may be gone, this one can be a replay.
		if !j.mayBeTrimmed(e) {
			e.verdict = OutOfOrder
		}
	case j.later.first == nil:
		j.later.first = map[int64]int64{e.partition: e.offset}
	default:
		j.later.first[e.partition] = e.offset
	}
}

func (j *judge) judgeAbsent(e *entry) Verdict {
	t := j.topics[e.topic]
	sent := e.traits&confirmed != 0 || e.time < j.sentBefore && (e.time != 0 || j.sentBefore == always)
	if !sent || slices.ContainsFunc(t.logsOf(e.partition), func(l log) bool { return l.blocked }) {
		return Waiting
	}
	j.later.tombstone = j.later.tombstone || e.traits&tombstone != 0
	superseded := j.later.published || j.later.tombstone || j.later.stray != 0 && j.later.stray >= e.time-j.lead
	switch trimmed := j.mayBeTrimmed(e); {
	case t.unreadable != nil:
		return Unknown
	case t.compacted && superseded:
		return Compacted
	case trimmed && e.time != 0 && e.time-j.lead <= t.keptSince:
		return Expired
	case trimmed, t.settingsHidden && superseded:
		return Unknown
	default:
		return Missing
	}
}

// mayBeTrimmed reports whether the event can have been among the records that were deleted from its partition's start.
func (j *judge) mayBeTrimmed(e *entry) bool {
	t := j.topics[e.topic]
	return slices.ContainsFunc(t.logsOf(e.partition), func(l log) bool {
		return l.trimmedTo != 0 && (e.time-j.lead <= l.trimmedTo || j.stampedByColumn && e.time <= t.keptSince)
	})
}
