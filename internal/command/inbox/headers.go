package inbox

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/outbox-relay/outbox-relay/inbox"
	"github.com/outbox-relay/outbox-relay/internal/event"
)

// headersJSON makes an object of headers. A name that comes more than once has an array of its values.
func headersJSON(headers []event.Header) []byte {
	const typicalSize = 96
	byName := func(a, b event.Header) int { return strings.Compare(a.Name, b.Name) }
	if !slices.IsSortedFunc(headers, byName) {
		headers = slices.Clone(headers)
		slices.SortStableFunc(headers, byName)
	}
	out := append(make([]byte, 0, typicalSize), '{')
	for i, header := range headers {
		follows := i > 0 && headers[i-1].Name == header.Name
		precedes := i+1 < len(headers) && headers[i+1].Name == header.Name
		if i > 0 {
			out = append(out, ',')
		}
		if !follows {
			out = append(appendString(out, header.Name), ':')
		}
		if precedes && !follows {
			out = append(out, '[')
		}
		if header.Value == nil {
			out = append(out, "null"...)
		} else {
			out = appendString(out, string(header.Value))
		}
		if follows && !precedes {
			out = append(out, ']')
		}
	}
	return append(out, '}')
}

func appendString(out []byte, raw string) []byte {
	// Only invalid UTF-8 is an error, and Text gives none.
	out, _ = jsontext.AppendQuote(out, inbox.Text(raw))
	return out
}
