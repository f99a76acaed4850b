package route

import (
	"fmt"
	"strings"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// template is text with {names} in it.
type template []segment

// segment is literal text, or a name that stands for a column or a regular expression's group.
type segment struct {
	literal, name string
}

func parseTemplate(setting, text string) (template, error) {
	var parsed template
	for rest := text; rest != ""; {
		literal, after, opened := strings.Cut(rest, "{")
		name, after, closed := strings.Cut(after, "}")
		if strings.Contains(literal, "}") || opened && (!closed || name == "" || strings.Contains(name, "{")) {
			return nil, fmt.Errorf("%s is %q: braces must come in pairs around a column's name, as in {aggregatetype}", setting, text)
		}
		if opened && strings.HasSuffix(literal, "$") {
			return nil, fmt.Errorf("%s is %q: write {column}, without the dollar sign", setting, text)
		}
		if literal != "" {
			parsed = append(parsed, segment{literal: literal})
		}
		if opened {
			parsed = append(parsed, segment{name: name})
		}
		rest = after
	}
	return parsed, nil
}

// joined reads the concatenation of its parts, or NULL if any of them is NULL.
func (b *binder) joined(parts []reader) reader {
	if len(parts) == 1 {
		return parts[0]
	}
	scratch, values := b.scratch, make([][]byte, len(parts))
	return func(row event.Row) (_ []byte, err error) {
		for i, part := range parts {
			if values[i], err = part(row); values[i] == nil {
				return nil, err
			}
		}
		out := scratch.free()
		for _, value := range values {
			out = append(out, value...)
		}
		return scratch.keep(out), nil
	}
}

// template reads a template, with column giving the reader for each name.
func (b *binder) template(parsed template, column func(name string) reader) reader {
	parts := make([]reader, len(parsed))
	for i, segment := range parsed {
		if segment.name == "" {
			parts[i] = constant(segment.literal)
		} else {
			parts[i] = column(segment.name)
		}
	}
	return b.joined(parts)
}
