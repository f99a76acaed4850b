package mapping

import (
	"bytes"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// shapeKind is a Connect type. A number's kinds are in order of width.
type shapeKind uint8

const (
	shapeNull shapeKind = iota
	shapeInt32
	shapeInt64
	shapeDouble
	shapeBoolean
	shapeString
	shapeArray
	shapeStruct
)

// A member that is only ever null is of type bytes, as under Debezium's optional_bytes.
var shapeNames = [...]string{"bytes", "int32", "int64", "double", "boolean", "string", "array", "struct"}

// shape is the type of all values at one place in a document. It refers to others by index, where 0 is none.
type shape struct {
	kind shapeKind
	name string
	// A struct's members run from first to last along next. An array's items are first.
	first, last, next int
}

type memberKey struct {
	parent int
	name   string
}

const (
	// keptShapes bounds what one huge document leaves behind.
	keptShapes = 4096
	// A struct's name repeats those above it, so a schema can be far larger than its document. This bounds it.
	schemaGrowth, schemaAllowance = 64, 4096
)

// inferrer works out the Connect schema of an expanded payload.
type inferrer struct {
	json    *jsonReader
	names   interned
	shapes  []shape
	members map[memberKey]int
	path    []byte
	limit   int
}

// appendOpen writes the schema of valid JSON, as schema.open would. It returns false if no schema can describe the document.
func (in *inferrer) appendOpen(out, document []byte, name string) ([]byte, bool) {
	if in.members == nil || len(in.shapes) > keptShapes {
		in.shapes, in.members = nil, map[memberKey]int{}
	}
	clear(in.members)
	in.shapes, in.path = append(in.shapes[:0], shape{}), append(in.path[:0], name...)
	if !in.merge(in.json.open(document), 0) {
		return out, false
	}
	in.limit = len(out) + schemaAllowance + schemaGrowth*len(document)
	described := in.appendShape(out, 0)
	if len(described) > in.limit {
		return out, false
	}
	return described, true
}

// merge widens a shape to fit the next value.
func (in *inferrer) merge(decoder *jsontext.Decoder, at int) bool {
	start := decoder.PeekKind()
	if start != '{' && start != '[' {
		value, err := decoder.ReadValue()
		return err == nil && in.widen(at, scalarKind(value))
	}
	kind, end := shapeStruct, jsontext.Kind('}')
	if start == '[' {
		kind, end = shapeArray, ']'
	}
	if _, err := decoder.ReadToken(); err != nil || !in.widen(at, kind) {
		return false
	}
	for decoder.PeekKind() != end {
		var name string
		if kind == shapeStruct {
			literal, err := decoder.ReadValue()
			if err != nil {
				return false
			}
			name = in.names.get(in.json.text(literal))
		}
		if !in.merge(decoder, in.child(at, name)) {
			return false
		}
	}
	_, err := decoder.ReadToken()
	return err == nil
}

func scalarKind(value []byte) shapeKind {
	switch value[0] {
	case 'n':
		return shapeNull
	case 't', 'f':
		return shapeBoolean
	case '"':
		return shapeString
	}
	if bytes.ContainsAny(value, ".eE") {
		return shapeDouble
	}
	number, err := strconv.ParseInt(string(value), 10, 64)
	switch {
	case err != nil:
		return shapeDouble
	case int64(int32(number)) != number:
		return shapeInt64
	}
	return shapeInt32
}

func (in *inferrer) widen(at int, kind shapeKind) bool {
	known := in.shapes[at].kind
	in.shapes[at].kind = max(known, kind)
	return known == kind || min(known, kind) == shapeNull || max(known, kind) <= shapeDouble
}

func (in *inferrer) child(parent int, name string) int {
	key := memberKey{parent, name}
	if known, ok := in.members[key]; ok {
		return known
	}
	added := len(in.shapes)
	in.shapes, in.members[key] = append(in.shapes, shape{name: name}), added
	if last := in.shapes[parent].last; last == 0 {
		in.shapes[parent].first = added
	} else {
		in.shapes[last].next = added
	}
	in.shapes[parent].last = added
	return added
}

func (in *inferrer) appendShape(out []byte, at int) []byte {
	shape := in.shapes[at]
	out = append(append(append(out, `{"type":"`...), shapeNames[shape.kind]...), '"')
	switch {
	case shape.kind == shapeStruct:
		if out = in.appendMembers(out, shape.first); len(out) > in.limit {
			return out
		}
		return appendQuoted(append(out, `,"optional":true,"name":`...), in.path)
	case shape.kind == shapeArray && shape.first == 0:
		out = append(out, `,"items":{"type":"string","optional":true}`...)
	case shape.kind == shapeArray:
		out = append(in.appendShape(append(out, `,"items":`...), shape.first), '}')
	}
	return append(out, `,"optional":true`...)
}

func (in *inferrer) appendMembers(out []byte, first int) []byte {
	out = append(out, `,"fields":[`...)
	parent := len(in.path)
	for at := first; at != 0 && len(out) <= in.limit; at = in.shapes[at].next {
		if at != first {
			out = append(out, ',')
		}
		in.path = append(append(in.path, '.'), in.shapes[at].name...)
		out = append(in.appendShape(out, at), `,"field":`...)
		out = append(appendQuoted(out, in.path[parent+1:]), '}')
		in.path = in.path[:parent]
	}
	return append(out, ']')
}
