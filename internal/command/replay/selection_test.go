package replay

import (
	"slices"
	"strings"
	"testing"
)

func TestReadIDsTakesFilesAsTheyAreSaved(t *testing.T) {
	for name, text := range map[string]string{
		"clean":           "a\nb 1\n",
		"no last newline": "a\nb 1",
		"CRLF and a mark": "\ufeffa\r\nb 1\r\n",
		"CR":              "a\rb 1\r",
		"padded":          "\n  a\t\n\nb 1\u00a0\n \n",
		"UTF-16":          "\xff\xfea\x00\r\x00\n\x00b\x00 \x001\x00",
	} {
		if ids, err := ReadIDs(strings.NewReader(text)); err != nil || !slices.Equal(ids, []string{"a", "b 1"}) {
			t.Errorf("%s: got %q, %v", name, ids, err)
		}
	}
	for _, text := range []string{"caf\xe9", "a\x00b\x00"} {
		if ids, err := ReadIDs(strings.NewReader(text)); err == nil {
			t.Errorf("%q: got %q, want an error", text, ids)
		}
	}
}
