// Package debezium translates the settings of a Debezium outbox connector into the relay's config.
package debezium

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// settings are the keys under a prefix in one file. They remember which were read, so that the rest can be listed.
type settings struct {
	prefix string
	values map[string]string
	read   map[string]bool
}

func newSettings(values map[string]string) settings {
	return settings{values: values, read: map[string]bool{}}
}

func (s settings) under(prefix string) settings {
	s.prefix += prefix
	return s
}

// name is a key as the file spells it.
func (s settings) name(key string) string { return s.prefix + key }

// lookUp tells an empty value from none.
func (s settings) lookUp(key string) (string, bool) {
	s.read[s.name(key)] = true
	value, set := s.values[s.name(key)]
	return value, set
}

func (s settings) get(key string) string {
	value, _ := s.lookUp(key)
	return value
}

func (s settings) or(key, fallback string) string { return cmp.Or(s.get(key), fallback) }

// choice reads one of a fixed set of values, which Debezium takes in any case.
func (s settings) choice(key, fallback string) string { return strings.ToLower(s.or(key, fallback)) }

func (s settings) list(key string) []string {
	var entries []string
	for entry := range strings.SplitSeq(s.get(key), ",") {
		if entry = strings.TrimSpace(entry); entry != "" {
			entries = append(entries, entry)
		}
	}
	return entries
}

// keys returns the keys under the prefix, without it.
func (s settings) keys() []string {
	var keys []string
	for _, key := range slices.Sorted(maps.Keys(s.values)) {
		if rest, ok := strings.CutPrefix(key, s.prefix); ok {
			keys = append(keys, rest)
		}
	}
	return keys
}

func (s settings) unread() []string {
	return slices.DeleteFunc(s.keys(), func(key string) bool { return s.read[s.name(key)] })
}

// layers are settings of which the first to have a key decides.
type layers []settings

func (l layers) holder(key string) settings {
	for _, layer := range l {
		if _, set := layer.lookUp(key); set {
			return layer
		}
	}
	return l[0]
}

func (l layers) get(key string) string  { return l.holder(key).get(key) }
func (l layers) name(key string) string { return l.holder(key).name(key) }

// simpleName is a Java class's name without its package, which Connect accepts as well.
func simpleName(class string) string { return class[strings.LastIndexByte(class, '.')+1:] }
