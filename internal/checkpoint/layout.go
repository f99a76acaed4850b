package checkpoint

import (
	"math"
	"slices"
)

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
	Read map[string]int16 `json:"read,omitempty"`
	// Optional names those of them that older rows may lack.
	Optional []string `json:"optional,omitempty"`
	// Added has, by the number of each column that was added and that no record has needed yet,
	// a transaction id above that of every row which was written without it.
	Added map[int16]int64 `json:"added,omitempty"`
	// Computed has the numbers of the columns that ADD COLUMN fills row by row, in a rewrite of the table.
	Computed []int16  `json:"computed,omitempty"`
	Sequence Sequence `json:"sequence,omitzero"`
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

// Advance is Then for a layout that is to be stored. It also notes the added columns, as a later config may map them
// while older rows are still unsent. The snapshot was taken after now was read.
func (l Layout) Advance(now Layout, snapshot Snapshot) Layout {
	if l.Database != now.Database || l.Table != now.Table {
		return now
	}
	added := map[int16]int64{}
	for _, column := range now.Shape() {
		below, noted := l.Added[column.Number]
		if _, existed := l.Shape().Numbered(column.Number); !existed {
			below, noted = snapshot.Xmax, true
		}
		if noted && !now.needs(column.Name) {
			added[column.Number], now.Added = below, added
		}
	}
	return l.Then(now)
}

func (l Layout) needs(name string) bool {
	_, read := l.Read[name]
	return read && !slices.Contains(l.Optional, name)
}

// Copied reports whether now is in another database.
func (l Layout) Copied(now Layout) bool { return l.Database != 0 && l.Database != now.Database }

// SequenceAltered reports whether the sequence may have handed out numbers out of order in between.
func (l Layout) SequenceAltered(now Layout) bool {
	return l.Sequence != Sequence{} && l.Sequence != now.Sequence
}

// Replacement is a column that is read now and may not hold what was written to older rows.
type Replacement struct {
	Name string
	// Below is above the transaction id of every such row.
	Below int64
	// New says that those rows were written before the column existed, under any name.
	New bool
}

// Replacements lists the columns whose name has passed to them from another column, and those that records need
// but that were added after a row which the confirmed snapshot may not see.
func (l Layout) Replacements(now Layout, confirmed Snapshot) (found []Replacement) {
	before := l.Shape()
	for _, column := range now.Shape() {
		if _, read := now.Read[column.Name]; !read || before == nil {
			continue
		}
		former, named := before.Named(column.Name)
		_, existed := before.Numbered(column.Number)
		switch below := l.Added[column.Number]; {
		case named && former.Number != column.Number, !existed && now.needs(column.Name):
			found = append(found, Replacement{column.Name, math.MaxInt64, !existed})
		case below > confirmed.Xmin() && now.needs(column.Name):
			found = append(found, Replacement{column.Name, below, true})
		}
	}
	return found
}

// MayHaveBeenUnlogged reports whether a table was rewritten as SET LOGGED does, with no change of a column to explain it.
func (l Layout) MayHaveBeenUnlogged(now Layout) bool {
	rewrites := func(column Column) bool {
		if former, existed := l.Shape().Numbered(column.Number); existed {
			return !column.holdsAsIs(former)
		}
		return slices.Contains(now.Computed, column.Number)
	}
	for table, toast := range l.Toast {
		if current, found := now.Toast[table]; found && toast != 0 && current != toast {
			return !slices.ContainsFunc(now.Shape(), rewrites)
		}
	}
	return false
}
