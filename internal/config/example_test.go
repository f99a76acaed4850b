package config

import (
	"os"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func readProjectFile(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile("../../" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestExampleShowsTheDefaults(t *testing.T) {
	required := "name: orders\npostgres: {url: 'postgres://app@localhost:5432/app'}\nkafka: {brokers: [localhost:9092]}"
	assertSame(t, mustLoad(t, readProjectFile(t, "config.example.yaml")), mustLoad(t, required))
}

func explainedKeys(prefix string, section *yaml.Node) (keys []string) {
	for pair := range slices.Chunk(section.Content, 2) {
		if name, value := pair[0], pair[1]; value.Kind == yaml.MappingNode {
			keys = append(keys, explainedKeys(prefix+name.Value+".", value)...)
		} else if name.HeadComment != "" {
			keys = append(keys, prefix+name.Value)
		}
	}
	return keys
}

func TestEveryKeyIsExplained(t *testing.T) {
	var example yaml.Node
	if err := yaml.Unmarshal([]byte(readProjectFile(t, "config.example.yaml")), &example); err != nil {
		t.Fatal(err)
	}
	explained, page := explainedKeys("", example.Content[0]), readProjectFile(t, "docs/configuration.md")
	for _, key := range Keys() {
		if !slices.Contains(explained, key) {
			t.Errorf("config.example.yaml lacks %s, or a comment above it", key)
		}
		if !strings.Contains(page, "`"+key+"`") {
			t.Errorf("docs/configuration.md lacks %s", key)
		}
	}
}
