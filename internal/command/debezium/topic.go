package debezium

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
)

const defaultPattern = "(?<routedByValue>.*)"

// replacementPart is an escaped character, a group by name, a group by number, or a stray dollar sign in Java's replacement syntax.
var replacementPart = regexp.MustCompile(`\\(.)|\$\{([A-Za-z][A-Za-z0-9]*)\}|\$(\d+)|\$`)

func (im *importer) topic(router settings, column string) {
	const patternKey, replacementKey = "route.topic.regex", "route.topic.replacement"
	pattern := im.literal(router, patternKey, defaultPattern)
	compiled, err := regexp.Compile(pattern)
	if err != nil || strings.Contains(pattern, "&&") {
		im.refuse("%s uses syntax that only Java has: rewrite it without look-around, back-references, possessive repeats or &&", router.name(patternKey))
		return
	}
	if mayStopShort(pattern) {
		im.refuse("%s can match less than the whole value, whose rest Debezium would add to the topic: end it with $ if that never happens", router.name(patternKey))
	}
	group := func(number int) string { return "{" + strconv.Itoa(number) + "}" }
	if pattern == defaultPattern {
		group = func(int) string { return "{" + column + "}" }
	}
	replacement := im.value(router.or(replacementKey, "outbox.event.${routedByValue}"))
	template := replacementPart.ReplaceAllStringFunc(replacement, func(match string) string {
		parts := replacementPart.FindStringSubmatch(match)
		number, rest := groupNumber(compiled, parts[2], parts[3])
		if parts[1] == "" && number < 0 {
			im.refuse("%s has a $ that is no group of %s: write $1 or ${name}, and write any reference out", router.name(replacementKey), router.name(patternKey))
		}
		if number < 0 {
			return parts[1]
		}
		return group(number) + rest
	})
	im.out.set("outbox.topic", text(template))
	if pattern != defaultPattern {
		im.out.set("outbox.topic_regex.column", text(column))
		im.out.set("outbox.topic_regex.pattern", text(pattern))
		im.out.set("outbox.topic_regex.otherwise", text("{"+column+"}"), "As in Debezium, a value that does not match is itself the topic.")
	}
}

// groupNumber returns -1 for no group. Like Java, it takes as many digits as still name a group, and returns the others.
func groupNumber(pattern *regexp.Regexp, name, digits string) (number int, rest string) {
	for length := min(len(digits), 3); length > 0; length-- {
		if number, _ = strconv.Atoi(digits[:length]); number <= pattern.NumSubexp() {
			return number, digits[length:]
		}
	}
	return pattern.SubexpIndex(name), ""
}

var takesTheRest = regexp.MustCompile(`(\$|\.[*+])\)*$`)

// mayStopShort reports whether a pattern prefers a shorter match to a longer one.
// Debezium checks the whole value, but then replaces only the first match that it finds.
func mayStopShort(pattern string) bool {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	return err == nil && !takesTheRest.MatchString(pattern) && prefersLess(parsed)
}

func prefersLess(node *syntax.Regexp) bool {
	repeats := node.Op == syntax.OpStar || node.Op == syntax.OpPlus || node.Op == syntax.OpQuest || node.Op == syntax.OpRepeat
	return repeats && node.Flags&syntax.NonGreedy != 0 ||
		node.Op == syntax.OpAlternate && node.Sub[0].Op == syntax.OpEmptyMatch ||
		slices.ContainsFunc(node.Sub, prefersLess)
}
