package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/magiconair/properties"
)

// reference has the spelling of Kafka Connect's config providers. A bare ${NAME} matches so that it can be refused.
var reference = regexp.MustCompile(`\$\{(?:(env|file|dir):([^}]*)|([A-Z_][A-Z0-9_]*))\}`)

// resolveReferences replaces ${env:NAME}, ${file:PATH:KEY} and ${dir:FOLDER:FILE}.
func resolveReferences(text string) (string, error) {
	login := 0
	if strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://") {
		login = strings.LastIndex(text, "@") + 1
	}
	before, err := replaceReferences(text[:login], URLEscape)
	after, afterErr := replaceReferences(text[login:], func(value string) string { return value })
	return before + after, cmp.Or(err, afterErr)
}

// URLEscape percent-encodes text for any part of a Postgres URL.
func URLEscape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func replaceReferences(text string, escape func(string) string) (replaced string, err error) {
	replaced = reference.ReplaceAllStringFunc(text, func(match string) string {
		parts := reference.FindStringSubmatch(match)
		if parts[3] != "" {
			err = errors.New("holds a ${NAME}: to read an environment variable, write ${env:NAME}")
			return ""
		}
		value, lookupErr := lookUp(parts[1], parts[2])
		if lookupErr != nil {
			err = fmt.Errorf("refers to %s, but %w", match, lookupErr)
		}
		return escape(value)
	})
	return replaced, err
}

func lookUp(provider, target string) (string, error) {
	if provider == "env" {
		value, set := os.LookupEnv(target)
		if !set {
			return "", errors.New("that variable is not set: set it")
		}
		return value, nil
	}
	path, name, ok := strings.Cut(target, ":")
	if !ok {
		return "", errors.New("it lacks a part: write ${file:PATH:KEY} or ${dir:FOLDER:FILE}")
	}
	if provider == "dir" {
		secret, err := ReadSecret("it", filepath.Join(path, name))
		if err != nil {
			return "", fmt.Errorf("the relay cannot %w", err)
		}
		return string(secret), nil
	}
	content, err := ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("the relay cannot read it: %w", err)
	}
	values, err := ParseProperties(content)
	if _, set := values[name]; !set && err == nil {
		return "", errors.New("the file has no such key: add it")
	}
	return values[name], err
}

var lineNumber = regexp.MustCompile(`Line (\d+)`)

// ParseProperties reads Java properties, and trims the values as Kafka does.
func ParseProperties(content []byte) (map[string]string, error) {
	parsed, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes(content)
	if err != nil {
		// The parser's message can quote a secret.
		return nil, fmt.Errorf("the file is not valid Java properties (%s): write key=value, and double each backslash",
			strings.ToLower(lineNumber.FindString(err.Error())))
	}
	values := parsed.Map()
	for key, value := range values {
		values[key] = strings.TrimSpace(value)
	}
	return values, nil
}
