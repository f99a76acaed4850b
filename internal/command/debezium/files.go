package debezium

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

var (
	startsAsJSON = regexp.MustCompile(`^(?:\s|//.*\n|(?s:/\*.*?\*/))*[{\[]`)
	manifestKind = regexp.MustCompile(`(?m)^\s*["']?kind["']?\s*:`)
	jsonPosition = regexp.MustCompile(`line \d+, column \d+`)
)

// readSettings reads Connect's REST JSON, Java properties, or the Strimzi resource of the given kind.
func readSettings(path, kind string) (settings, error) {
	content, err := config.ReadFile(path)
	if err != nil {
		return settings{}, err
	}
	var values map[string]string
	switch {
	case startsAsJSON.Match(content):
		values, err = parseJSON(content, kind)
	case manifestKind.Match(content):
		values, err = parseStrimzi(content, kind)
	default:
		values, err = config.ParseProperties(content)
	}
	if err != nil {
		return settings{}, fmt.Errorf("%s: %w", path, err)
	}
	return newSettings(values), nil
}

// parseJSON takes {"name", "config"} as it is posted to Connect, the config alone, or a manifest that kubectl printed.
func parseJSON(content []byte, kind string) (map[string]string, error) {
	content, err := hujson.Standardize(append(content, '\n'))
	if err != nil {
		// The parser's message can quote a secret.
		return nil, fmt.Errorf("not valid JSON at %s: correct it", jsonPosition.FindString(err.Error()))
	}
	var members, nested map[string]json.RawMessage
	if json.Unmarshal(content, &members) != nil {
		return nil, errors.New("holds a JSON list: save one connector, as GET /connectors/NAME returns it")
	}
	if members["kind"] != nil {
		return parseStrimzi(content, kind)
	}
	if json.Unmarshal(members["config"], &nested) == nil && nested != nil {
		if nested["name"] == nil {
			nested["name"] = members["name"]
		}
		members = nested
	}
	values := map[string]string{}
	for key, value := range members {
		text := string(value)
		if bytes.HasPrefix(value, []byte("{")) || bytes.HasPrefix(value, []byte("[")) {
			return nil, fmt.Errorf("%q holds an object or a list: save one connector, as GET /connectors/NAME returns it", key)
		}
		// A number or a boolean fails to decode as a string, and so stays as it is written.
		if _ = json.Unmarshal(value, &text); value != nil && string(value) != "null" {
			values[key] = strings.TrimSpace(text)
		}
	}
	return values, nil
}
