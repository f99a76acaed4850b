package config

import (
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Keys returns every key in its dotted form, sorted.
func Keys() []string { return keysUnder("", reflect.TypeFor[Config]()) }

func keysUnder(prefix string, section reflect.Type) []string {
	var keys []string
	for name, field := range fieldsOf(section) {
		if isSection(field) {
			keys = append(keys, keysUnder(prefix+name+".", field)...)
		} else {
			keys = append(keys, prefix+name)
		}
	}
	slices.Sort(keys)
	return keys
}

func isSection(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t != reflect.TypeFor[TableName]()
}

// fieldsOf returns the type of each key directly in a section.
func fieldsOf(section reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for field := range section.Fields() {
		switch tag := field.Tag.Get("mapstructure"); tag {
		case "":
		case ",squash":
			maps.Copy(fields, fieldsOf(field.Type))
		default:
			fields[tag] = field.Type
		}
	}
	return fields
}

// suggest says what to write in place of an unknown key of a section.
func suggest(prefix, unknown string, section reflect.Type) string {
	names := slices.Sorted(maps.Keys(fieldsOf(section)))
	distance := func(name string) int { return levenshtein.ComputeDistance(strings.ToLower(unknown), name) }
	if slices.Contains(Keys(), prefix+unknown) {
		return "write each part of it on a line of its own, indented under the one before"
	}
	if nearest := slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) }); distance(nearest) <= max(1, len(nearest)/3) {
		return fmt.Sprintf("did you mean %s%s?", prefix, nearest)
	}
	misplaced := slices.DeleteFunc(Keys(), func(key string) bool { return !strings.Contains("."+key+".", "."+unknown+".") })
	if len(misplaced) > 0 {
		before, _, _ := strings.Cut("."+misplaced[0]+".", "."+unknown+".")
		return fmt.Sprintf("did you mean %s? Check the indentation", (before + "." + unknown)[1:])
	}
	return "the keys here are " + strings.Join(names, ", ")
}

// keyError names the variable too when the value came from one, since the file then shows another value or none.
func keyError(key string, fault error) error {
	if os.Getenv(variableOf(key)) != "" {
		return fmt.Errorf("%s (from %s) %w", key, variableOf(key), fault)
	}
	return fmt.Errorf("%s %w", key, fault)
}
