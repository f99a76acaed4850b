package mapping

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"strconv"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// The OIDs of Postgres's built-in types, which never change.
const (
	oidBool        = 16
	oidBytea       = 17
	oidInt8        = 20
	oidInt2        = 21
	oidInt4        = 23
	oidText        = 25
	oidOID         = 26
	oidJSON        = 114
	oidXML         = 142
	oidCIDR        = 650
	oidFloat4      = 700
	oidFloat8      = 701
	oidMACAddr     = 829
	oidInet        = 869
	oidChar        = 1042
	oidVarchar     = 1043
	oidDate        = 1082
	oidTime        = 1083
	oidTimestamp   = 1114
	oidTimestampTZ = 1184
	oidNumeric     = 1700
	oidUUID        = 2950
	oidJSONB       = 3802

	firstUserType = 16384
)

// form is how Debezium and Kafka Connect write one type of column.
type form struct {
	// raw gives text, or a binary column's bytes. header, if set, takes its place in a header.
	raw, header encoder
	json        encoder
	schema      schema
	// placeholder, in Postgres's text, is what a schema shows for a default that is a function's result.
	placeholder string
	// binary marks a bytea column.
	binary bool
	// inexactSchema marks a type whose schema in Debezium we do not know.
	inexactSchema bool
}

// formOf returns false, and the form of text, for a type that has none of its own.
func formOf(column event.Column, types Types) (form, bool) {
	switch column.Type {
	case oidText, oidVarchar, oidChar, oidInet, oidCIDR, oidMACAddr:
		return stringForm(""), true
	case oidJSON, oidJSONB:
		return stringForm("io.debezium.data.Json").withPlaceholder("{}"), true
	case oidUUID:
		return stringForm("io.debezium.data.Uuid").withPlaceholder("00000000-0000-0000-0000-000000000000"), true
	case oidXML:
		return stringForm("io.debezium.data.Xml"), true
	case oidBool:
		return form{raw: appendBool, json: appendBool, schema: schema{kind: "boolean"}, placeholder: "f"}, true
	case oidInt2:
		return numberForm("int16", "", nil), true
	case oidInt4:
		return numberForm("int32", "", nil), true
	case oidInt8, oidOID:
		return numberForm("int64", "", nil), true
	case oidFloat4:
		return floatForm("float", 32), true
	case oidFloat8:
		return floatForm("double", 64), true
	case oidNumeric:
		return decimalForm(column.Modifier, types.Decimal), true
	case oidBytea:
		return binaryForm(types.Binary), true
	case oidDate, oidTime, oidTimestamp, oidTimestampTZ:
		return timeForm(column, types.Time), true
	}
	return stringForm(""), false
}

func (f form) withPlaceholder(text string) form {
	f.placeholder = text
	return f
}

func stringForm(name string) form {
	return form{json: appendString, schema: schema{kind: "string", name: name}}
}

// textForm is for a type that becomes a string with nothing in it to escape.
func textForm(name string, text encoder) form {
	return form{raw: text, json: quoted(text), schema: schema{kind: "string", name: name}}
}

func numberForm(kind, name string, digits encoder) form {
	f := form{raw: digits, json: digits, schema: schema{kind: kind, name: name}, placeholder: "0"}
	if digits == nil {
		f.json = appendVerbatim
	}
	return f
}

func binaryForm(mode string) form {
	var f form
	switch mode {
	case "base64":
		f = textForm("", base64Of(base64.StdEncoding))
	case "base64-url-safe":
		f = textForm("", base64Of(base64.URLEncoding))
	case "hex":
		f = textForm("", func(out, text []byte) ([]byte, error) {
			return append(out, bytes.TrimPrefix(text, byteaPrefix)...), nil
		})
	default:
		text := base64Of(base64.StdEncoding)
		f = form{raw: appendBytea, header: text, json: quoted(text), schema: schema{kind: "bytes"}}
	}
	f.binary = true
	return f
}

func appendVerbatim(out, text []byte) ([]byte, error) { return append(out, text...), nil }

func appendBool(out, text []byte) ([]byte, error) {
	return strconv.AppendBool(out, bytes.HasPrefix(text, []byte("t"))), nil
}

func quoted(text encoder) encoder {
	return func(out, value []byte) ([]byte, error) {
		out, err := text(append(out, '"'), value)
		return append(out, '"'), err
	}
}

var (
	byteaPrefix = []byte(`\x`)
	errNotBytea = errors.New(`is not bytea in the form \x0a1b`)
)

func appendBytea(out, text []byte) ([]byte, error) {
	digits, ok := bytes.CutPrefix(text, byteaPrefix)
	out, err := hex.AppendDecode(out, digits)
	if !ok || err != nil {
		return nil, errNotBytea
	}
	return out, nil
}

// base64Of encodes a bytea. The bytes pass through the end of out, which spares a buffer.
func base64Of(encoding *base64.Encoding) encoder {
	return func(out, text []byte) ([]byte, error) {
		start := len(out)
		out, err := appendBytea(out, text)
		if err != nil {
			return nil, err
		}
		end := len(out)
		out = encoding.AppendEncode(out, out[start:])
		return append(out[:start], out[end:]...), nil
	}
}
