package bed

import (
	"maps"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Config is a relay's settings by dotted key, as "kafka.brokers". A nil value leaves its key out.
type Config map[string]any

// With returns a copy with changes.
func (c Config) With(changes Config) Config {
	merged := Config{}
	maps.Copy(merged, c)
	maps.Copy(merged, changes)
	return merged
}

// File writes the config as YAML and returns the path.
func (c Config) File(t T) string {
	t.Helper()
	tree := map[string]any{}
	for key, value := range c {
		if value != nil {
			nest(tree, key, value)
		}
	}
	text, err := yaml.Marshal(tree)
	Must(t, err)
	return WriteFile(t, "relay.yaml", string(text))
}

func nest(tree map[string]any, key string, value any) {
	section, rest, dotted := strings.Cut(key, ".")
	if !dotted {
		tree[key] = value
		return
	}
	branch, ok := tree[section].(map[string]any)
	if !ok {
		branch = map[string]any{}
		tree[section] = branch
	}
	nest(branch, rest, value)
}
