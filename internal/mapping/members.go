package mapping

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/mapping/format"
)

var errNotObject = errors.New("does not hold a JSON object")

// lenient accepts all that Postgres's json type does.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// jsonReader takes JSON apart without allocating.
type jsonReader struct {
	scratch *scratch
	input   bytes.Buffer
	decoder jsontext.Decoder
}

// open starts on a document. The decoder reads a bytes.Buffer in place, so its values point into the document.
func (j *jsonReader) open(document []byte) *jsontext.Decoder {
	j.input = *bytes.NewBuffer(slices.Clip(document))
	j.decoder.Reset(&j.input, lenient...)
	return &j.decoder
}

// members visits each member of an object with its name and its JSON text. NULL, blank and null have no members.
func (j *jsonReader) members(document []byte, visit func(name, value []byte)) error {
	if document = bytes.TrimSpace(document); len(document) == 0 || string(document) == "null" {
		return nil
	}
	decoder := j.open(document)
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return errNotObject
	}
	next := func() []byte {
		value, err := decoder.ReadValue()
		if err != nil {
			return nil
		}
		end := int(decoder.InputOffset())
		return document[end-len(value) : end]
	}
	for decoder.PeekKind() == '"' {
		name, value := next(), next()
		if name == nil || value == nil {
			return errNotObject
		}
		visit(j.text(name), value)
	}
	if _, err := decoder.ReadToken(); err != nil {
		return errNotObject
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errNotObject
	}
	return nil
}

// text returns a JSON string's content, nil for null, and any other value as it is written.
func (j *jsonReader) text(value []byte) []byte {
	switch {
	case value == nil || value[0] == 'n':
		return nil
	case value[0] != '"':
		return value
	case bytes.IndexByte(value, '\\') < 0:
		return value[1 : len(value)-1]
	}
	// The only fault left is half a surrogate pair, which becomes U+FFFD.
	unquoted, _ := jsontext.AppendUnquote(j.scratch.free(), value)
	return j.scratch.keep(unquoted)
}

// document reads a column that should hold JSON.
func (b *binder) document(name, setting string) reader {
	b.require(name, setting, "json, jsonb, text or bytea", format.OIDJSON, format.OIDJSONB, format.OIDText, format.OIDVarchar, format.OIDChar, format.OIDBytea)
	if b.column(name).Type == format.OIDBytea {
		return b.encoded(name, b.verbatim(name), format.AppendBytea)
	}
	return b.verbatim(name)
}

// member reads one member of a JSON column, or NULL if it is absent.
func (b *binder) member(name, path, setting string) reader {
	read, json, steps := b.document(name, setting), b.json, splitPath(path)
	return func(row event.Row) ([]byte, error) {
		value, err := read(row)
		if err != nil {
			return nil, err
		}
		for _, step := range steps {
			object := value
			value = nil
			err := json.members(object, func(name, member []byte) {
				if string(name) == step {
					value = member
				}
			})
			if err != nil {
				return nil, columnError(name, err)
			}
		}
		return json.text(value), nil
	}
}

// splitPath takes a member's name, or a JSON Pointer such as /patient/id.
func splitPath(path string) []string {
	if !strings.HasPrefix(path, "/") {
		return []string{path}
	}
	return slices.Collect(jsontext.Pointer(path).Tokens())
}
