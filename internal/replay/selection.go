package replay

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/route"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

// maxIDList bounds a list of ids, all of which go into one query.
const maxIDList = 64 << 20

// Selection picks the events that meet all of its parts that are set.
type Selection struct {
	// Since is inclusive and Until exclusive.
	Since, Until      time.Time
	Keys, Topics, IDs []string
}

// ReadIDs reads one id a line.
func ReadIDs(in io.Reader) (ids []string, err error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), maxIDList+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxIDList:
		return nil, fmt.Errorf("it is larger than %s: split it, or select by time", config.Size(maxIDList))
	case !utf8.Valid(text), slices.Contains(text, 0):
		return nil, errors.New("it is not UTF-8 text: write one id a line")
	}
	for line := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if id := strings.TrimSpace(line); id != "" {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// filter is a Selection bound to a table. The conditions only spare the server work; matches decides.
type filter struct {
	conditions   []string
	keys, topics map[string]bool
	// ids says of each wanted id whether it has been replayed.
	ids map[string]bool
}

func (s Selection) bind(cfg *config.Config, t *table.Table, router *route.Router) (*filter, error) {
	f := &filter{keys: map[string]bool{}, topics: map[string]bool{}, ids: map[string]bool{}}
	for _, topic := range s.Topics {
		f.topics[topic] = true
	}
	if err := f.bindTimes(s, t); err != nil {
		return nil, err
	}
	if err := f.bindKeys(s.Keys, cfg, t, router); err != nil {
		return nil, err
	}
	id, _ := t.Column(cfg.Outbox.Columns.ID)
	for _, typed := range s.IDs {
		canonical, err := id.Canonical(typed)
		if err != nil {
			return nil, config.Errorf("the id %w", err)
		}
		f.ids[canonical] = false
	}
	f.narrow(id, slices.Collect(maps.Keys(f.ids)))
	return f, nil
}

func (f *filter) bindTimes(s Selection, t *table.Table) error {
	for operator, bound := range map[string]time.Time{">=": s.Since, "<": s.Until} {
		if bound.IsZero() {
			continue
		}
		if !t.HasCreated() {
			return config.Errorf("table %s does not hold its rows' times: correct outbox.columns.created_at", t.Name)
		}
		f.conditions = append(f.conditions, fmt.Sprintf("%s %s '%s'", t.CreatedSQL(), operator, bound.UTC().Format(time.RFC3339Nano)))
	}
	return nil
}

func (f *filter) bindKeys(keys []string, cfg *config.Config, t *table.Table, router *route.Router) error {
	var column table.Column
	if cfg.Outbox.KeyMember == "" {
		column, _ = t.Column(cfg.Outbox.Columns.Key)
	}
	values := make([]string, len(keys))
	for i, typed := range keys {
		var key []byte
		var err error
		if values[i], err = column.Canonical(typed); err == nil {
			key, err = router.Key(values[i])
		}
		if err != nil {
			return config.Errorf("--key: %w", err)
		}
		f.keys[string(key)] = true
	}
	f.narrow(column, values)
	return nil
}

func (f *filter) narrow(column table.Column, values []string) {
	if len(values) > 0 {
		f.conditions = append(f.conditions, column.MayBeSQL(values...))
	}
}

func (f *filter) matches(record *event.Record) bool {
	_, wanted := f.ids[string(record.ID())]
	return (len(f.ids) == 0 || wanted) &&
		(len(f.keys) == 0 || record.Key != nil && f.keys[string(record.Key)]) &&
		(len(f.topics) == 0 || f.topics[record.Topic])
}

func (f *filter) replayed(id []byte) {
	if len(f.ids) > 0 {
		f.ids[string(id)] = true
	}
}

// missing lists the wanted ids that were not replayed.
func (f *filter) missing() (ids []string) {
	for id, replayed := range f.ids {
		if !replayed {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
