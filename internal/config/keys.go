package config

import (
	"fmt"
	"log/slog"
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
	if slices.Contains(Keys(), prefix+unknown) {
		return "write each part of it on a line of its own, indented under the one before"
	}
	if nearest, distance := nearestTo(strings.ToLower(unknown), names); distance <= max(1, len(nearest)/3) {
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

// A name that is at most typoEdits from that of a variable is taken for a misspelling.
const variablePrefix, typoEdits = "OUTBOX_RELAY_", 2

// Typo is an environment variable that sets nothing, and the real one that it resembles.
type Typo struct{ Name, Meant string }

// Typos finds near misses among NAME=value entries. Other names with the prefix are no mistake:
// Kubernetes sets OUTBOX_RELAY_PORT and the like for a Service, and a config may refer to any variable.
func Typos(environ []string) (typos []Typo) {
	var variables []string
	for _, key := range Keys() {
		variables = append(variables, variableOf(key))
	}
	for _, entry := range slices.Sorted(slices.Values(environ)) {
		name, _, _ := strings.Cut(entry, "=")
		if meant := resembled(name, variables); meant != "" && meant != name {
			typos = append(typos, Typo{name, meant})
		}
	}
	return typos
}

// WarnOfTypos logs the near misses in the process's environment.
func WarnOfTypos() {
	for _, typo := range Typos(os.Environ()) {
		slog.Warn("an environment variable sets nothing; rename it", "variable", typo.Name, "to", typo.Meant)
	}
}

// resembled returns the variable that name misspells or gives without its section, if there is one.
func resembled(name string, variables []string) string {
	name = strings.ToUpper(name)
	// An environment can have thousands of variables, and most are ruled out by their start alone.
	if levenshtein.ComputeDistance(name[:min(len(name), len(variablePrefix))], variablePrefix) > 2*typoEdits {
		return ""
	}
	if nearest, distance := nearestTo(name, variables); distance <= typoEdits {
		return nearest
	}
	if rest, ok := strings.CutPrefix(name, variablePrefix); ok {
		if i := slices.IndexFunc(variables, func(variable string) bool { return strings.HasSuffix(variable, "_"+rest) }); i >= 0 {
			return variables[i]
		}
	}
	return ""
}

// nearestTo returns the candidate that takes the fewest edits to reach from text, and their number.
func nearestTo(text string, candidates []string) (nearest string, edits int) {
	distance := func(candidate string) int { return levenshtein.ComputeDistance(text, candidate) }
	nearest = slices.MinFunc(candidates, func(a, b string) int { return distance(a) - distance(b) })
	return nearest, distance(nearest)
}
