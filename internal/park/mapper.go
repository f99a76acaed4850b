package park

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/route"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

// Mapper makes records of parked rows, as the config and the table are now. It is for one goroutine.
type Mapper struct {
	cfg   *config.Config
	table *table.Table
	// These belong to the last shape that it saw.
	shape   *event.Shape
	router  *route.Router
	bindErr error
}

// NewMapper returns a Mapper for the table's rows.
func NewMapper(cfg *config.Config, t *table.Table) *Mapper { return &Mapper{cfg: cfg, table: t} }

// ErrKeyHidden marks a row whose topic or key cannot be told, so that later events of its key cannot be held back.
var ErrKeyHidden = errors.New("its topic or key is unknown")

// Map returns a row's record, which is valid until the next call. With an error it returns as much as it could make.
// The record of a row with omitted values is good only for its id, topic and key.
func (m *Mapper) Map(row event.SourceRow) (*event.Record, error) {
	if m.shape != row.Shape {
		m.shape = row.Shape
		m.router, m.bindErr = m.table.Bind(row.Shape.Columns)
	}
	if m.bindErr != nil {
		return &event.Record{}, fmt.Errorf("%w (%w)", ErrKeyHidden, m.bindErr)
	}
	for i, column := range row.Shape.Columns[:min(len(row.Shape.Columns), len(row.Values))] {
		if event.IsOmitted(row.Values[i]) && m.decidesOrder(column) {
			return &event.Record{}, fmt.Errorf("%w (column %q is too large to read)", ErrKeyHidden, column.Name)
		}
	}
	return m.router.Route(row.Values)
}

func (m *Mapper) decidesOrder(column event.Column) bool {
	return slices.ContainsFunc(m.cfg.Mapping().OrderColumns(), func(name string) bool {
		now, _ := m.table.Column(name)
		return name == column.Name || column.Number != 0 && now.Number == column.Number
	})
}

// fingerprint changes with anything that can give a parked row another record.
func (m *Mapper) fingerprint() (int64, error) {
	hash := fnv.New64a()
	err := json.NewEncoder(hash).Encode(struct {
		Options route.Options
		Columns []table.Column
	}{m.cfg.Outbox.Options, m.table.Columns})
	return int64(hash.Sum64()), err
}
