package checkpoint

import "slices"

// keptShapes bounds the history. A shape is needed only while the slot holds rows of it.
const keptShapes = 16

// Layout is what a stored position assumes of the table. The zero Layout assumes nothing.
type Layout struct {
	// Database and Table are OIDs. CREATE DATABASE ... TEMPLATE copies all else.
	Database uint32 `json:"database,omitempty"`
	Table    uint32 `json:"table,omitempty"`
	// Name is the table's quoted name, as the config gave it.
	Name string `json:"name,omitempty"`
	// Shapes has the columns that the table has had, the latest last.
	Shapes []Shape `json:"shapes,omitempty"`
	// Read has the number of each column that a scan reads, by its name.
	Read     map[string]int16 `json:"read,omitempty"`
	Sequence Sequence         `json:"sequence,omitzero"`
	// Toast has the OID of the TOAST table of each table or partition that could be made unlogged. SET LOGGED
	// gives it a new one, while VACUUM FULL, CLUSTER and TRUNCATE keep it.
	Toast map[uint32]uint32 `json:"toast,omitempty"`
}

// Sequence is a version of the sequence behind seq. Every ALTER SEQUENCE changes the xmin of its catalog row.
type Sequence struct {
	OID  uint32 `json:"oid"`
	Xmin uint32 `json:"xmin"`
}

// Shape returns the latest shape, or nil.
func (l Layout) Shape() Shape {
	if len(l.Shapes) == 0 {
		return nil
	}
	return l.Shapes[len(l.Shapes)-1]
}

// Then returns now, with the shapes that the same table had before.
func (l Layout) Then(now Layout) Layout {
	if l.Database == now.Database && l.Table == now.Table {
		earlier := slices.DeleteFunc(slices.Clone(l.Shapes), func(shape Shape) bool { return slices.Equal(shape, now.Shape()) })
		now.Shapes = slices.Concat(earlier[max(0, len(earlier)-keptShapes+1):], now.Shapes)
	}
	return now
}

// Copied reports whether now is in another database.
func (l Layout) Copied(now Layout) bool { return l.Database != 0 && l.Database != now.Database }

// SequenceAltered reports whether the sequence may have handed out numbers out of order in between.
func (l Layout) SequenceAltered(now Layout) bool {
	return l.Sequence != Sequence{} && l.Sequence != now.Sequence
}

// ReplacedColumn names a column that is read now and may not hold what was written to older rows, or is empty.
// Its name has passed to it from another column, or it is new and may not be NULL in those rows.
func (l Layout) ReplacedColumn(now Layout, mayBeNew func(name string) bool) string {
	before := l.Shape()
	for _, column := range now.Shape() {
		if _, read := now.Read[column.Name]; !read || before == nil {
			continue
		}
		former, named := before.Named(column.Name)
		_, existed := before.Numbered(column.Number)
		if named && former.Number != column.Number || !existed && !mayBeNew(column.Name) {
			return column.Name
		}
	}
	return ""
}

// MayHaveBeenUnlogged reports whether a table was rewritten as SET LOGGED does, with no change of a column to explain it.
func (l Layout) MayHaveBeenUnlogged(now Layout) bool {
	sameType := func(a, b Column) bool { return a.Number == b.Number && a.Type == b.Type && a.Modifier == b.Modifier }
	for table, toast := range l.Toast {
		if current, found := now.Toast[table]; found && toast != 0 && current != toast {
			return slices.EqualFunc(l.Shape(), now.Shape(), sameType)
		}
	}
	return false
}
