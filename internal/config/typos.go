package config

import (
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const variablePrefix = "OUTBOX_RELAY_"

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
	distance := func(variable string) int { return levenshtein.ComputeDistance(name, variable) }
	nearest := slices.MinFunc(variables, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= 2 {
		return nearest
	}
	if rest, ok := strings.CutPrefix(name, variablePrefix); ok {
		if i := slices.IndexFunc(variables, func(variable string) bool { return strings.HasSuffix(variable, "_"+rest) }); i >= 0 {
			return variables[i]
		}
	}
	return ""
}
