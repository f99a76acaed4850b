package format

import (
	"slices"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// special marks the bytes that Jackson, which writes Connect's JSON, does not copy into a string:
// controls, the quote, the backslash, and the first byte of a character beyond U+FFFF.
var special = func() (table [256]bool) {
	for c := range table {
		table[c] = c < ' ' || c == '"' || c == '\\' || c >= 0xf0
	}
	return table
}()

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\t': 't', '\n': 'n', '\f': 'f', '\r': 'r'}

func AppendString(out, text []byte) ([]byte, error) { return AppendQuoted(out, text), nil }

// AppendQuoted writes a JSON string with Jackson's choice of escapes.
func AppendQuoted(out, text []byte) []byte {
	out = append(slices.Grow(out, len(text)+len(text)/4+2), '"')
	start := 0
	for i := 0; i < len(text); i++ {
		c := text[i]
		if !special[c] {
			continue
		}
		out = append(out, text[start:i]...)
		if short := shortEscapes[c]; short != 0 {
			out = append(out, '\\', short)
		} else {
			character, size := utf8.DecodeRune(text[i:])
			out = appendEscape(out, character)
			i += size - 1
		}
		start = i + 1
	}
	return append(append(out, text[start:]...), '"')
}

func appendEscape(out []byte, character rune) []byte {
	if character > 0xffff {
		high, low := utf16.EncodeRune(character)
		return appendEscape(appendEscape(out, high), low)
	}
	const digits = "0123456789ABCDEF"
	return append(out, '\\', 'u', digits[character>>12], digits[character>>8&15], digits[character>>4&15], digits[character&15])
}

// maxKept keeps one huge string from holding its memory for ever.
const maxKept = 4 << 20

// Compactor rewrites valid JSON as Jackson would, but keeps every member and the digits of every number.
type Compactor struct{ unquoted []byte }

func (c *Compactor) Append(out, document []byte) []byte {
	out = slices.Grow(out, len(document))
	for i := 0; i < len(document); i++ {
		switch character := document[i]; character {
		case ' ', '\t', '\n', '\r':
		case '"':
			length, simple := measureString(document[i:])
			if literal := document[i : i+length]; simple {
				out = append(out, literal...)
			} else {
				out = c.appendRequoted(out, literal)
			}
			i += length - 1
		default:
			out = append(out, character)
		}
	}
	return out
}

// measureString returns the length of the string that text starts with, and whether it is free of special bytes.
func measureString(text []byte) (length int, simple bool) {
	simple = true
	for i := 1; i < len(text); i++ {
		if !special[text[i]] {
			continue
		}
		if text[i] == '"' {
			return i + 1, simple
		}
		if simple = false; text[i] == '\\' {
			i++
		}
	}
	return len(text), false
}

func (c *Compactor) appendRequoted(out, literal []byte) []byte {
	unquoted, err := jsontext.AppendUnquote(c.unquoted[:0], literal)
	if cap(unquoted) <= maxKept {
		c.unquoted = unquoted
	}
	if err != nil {
		// Half a surrogate pair has no other spelling.
		return append(out, literal...)
	}
	return AppendQuoted(out, unquoted)
}

// IsContainer reports whether text starts as an object or an array. Debezium expands nothing else.
func IsContainer(text []byte) bool {
	return len(text) > 0 && (text[0] == '{' || text[0] == '[')
}
