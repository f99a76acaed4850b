package bed

import (
	"fmt"
	"maps"
	"strings"
)

// Settings are lines of postgresql.conf, or Java properties such as a broker's or a connector's.
type Settings map[string]string

// With returns a copy with changes. An empty value removes its key.
func (s Settings) With(changes Settings) Settings {
	merged := Settings{}
	maps.Copy(merged, s)
	maps.Copy(merged, changes)
	maps.DeleteFunc(merged, func(_, value string) bool { return value == "" })
	return merged
}

// PropertiesFile writes the settings as Java properties and returns the path.
func (s Settings) PropertiesFile(t T) string {
	t.Helper()
	return WriteFile(t, "connect.properties", strings.ReplaceAll(lines("%s=%s", s), `\`, `\\`))
}

// lines renders settings as name=value lines, where a later map overrides an earlier one.
func lines(format string, settings ...map[string]string) string {
	var text strings.Builder
	for _, layer := range settings {
		for name, value := range layer {
			fmt.Fprintf(&text, format+"\n", name, value)
		}
	}
	return text.String()
}
