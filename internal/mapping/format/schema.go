package format

import (
	"regexp"
	"strings"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// Schema is a Kafka Connect schema. Its fields, details and initial value are ready JSON.
type Schema struct {
	Kind, name      string
	fields, details string
	required        bool
	initial         []byte
}

// Open returns the schema as JsonConverter writes it, less the closing brace, before which a struct adds the field's name.
func (s Schema) Open() string {
	text := `{"type":"` + s.Kind + `"` + s.fields + `,"optional":true`
	if s.required {
		text = strings.TrimSuffix(text, "true") + "false"
	}
	if s.name != "" {
		text += `,"name":"` + s.name + `","version":1`
	}
	text += s.details
	if s.initial != nil {
		text += `,"default":` + string(s.initial)
	}
	return text
}

var (
	literalDefault  = regexp.MustCompile(`(?s)^\(*(?:'((?:[^']|'')*)'|(-?[\d.]+|true|false))\)*(?:::[^']+)?$`)
	functionDefault = regexp.MustCompile(`^\(*(?:[\w.]+\(|CURRENT_(?:DATE|TIME)|LOCALTIME)`)
)

// describe adds to a form's schema what the catalog says of its column.
func (f *Form) describe(column event.Column) {
	f.Schema.required = column.NotNull
	text := f.placeholder
	if literal := literalDefault.FindStringSubmatch(column.Default); literal != nil {
		text = strings.ReplaceAll(literal[1], "''", "'") + literal[2]
	} else if !functionDefault.MatchString(column.Default) {
		return
	}
	if initial, err := f.JSON(nil, []byte(text)); err == nil && !f.Binary {
		f.Schema.initial = initial
	}
}
