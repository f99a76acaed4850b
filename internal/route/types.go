package route

import (
	"bytes"
	"encoding/hex"
	"errors"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// kind is a family of Postgres types that are written alike.
type kind int

const (
	kindOther kind = iota
	kindText
	kindJSON
	kindUUID
	kindBytes
	kindBool
	kindInteger
	kindTimestamp
	kindTimestampTZ
)

// kinds is by type OID.
var kinds = map[uint32]kind{
	16: kindBool, 17: kindBytes, 20: kindInteger, 21: kindInteger, 23: kindInteger,
	25: kindText, 1042: kindText, 1043: kindText, 114: kindJSON, 3802: kindJSON, 2950: kindUUID,
	1114: kindTimestamp, 1184: kindTimestampTZ,
}

func kindOf(column event.Column) kind { return kinds[column.Type] }

func plainEncoder(column event.Column) encoder {
	if kindOf(column) == kindBytes {
		return appendBytea
	}
	return nil
}

var errNotBytea = errors.New(`is not bytea in the form \x0a1b`)

func appendBytea(out, text []byte) ([]byte, error) {
	digits, ok := bytes.CutPrefix(text, []byte(`\x`))
	out, err := hex.AppendDecode(out, digits)
	if !ok || err != nil {
		return nil, errNotBytea
	}
	return out, nil
}
