package debezium

import (
	"slices"
	"strings"
)

// rewriters are the prefixes of settings that alter rows before the router sees them.
var rewriters = []string{"column.mask.", "column.truncate.", "converters", "post.processors", "slot.stream.params"}

// checkConnector looks at the settings that have no key in the relay's config, yet bear on what reaches Kafka.
func (im *importer) checkConnector() {
	c := im.connector
	if plugin := c.choice("plugin.name", "decoderbufs"); plugin != "pgoutput" {
		if c.get("plugin.name") == "" {
			plugin += " by default"
		}
		im.refuse("plugin.name is %s, and the relay can take over only a pgoutput slot: "+
			"make one as docs/debezium.md shows, then import a copy of the file with plugin.name=pgoutput and that slot.name", plugin)
	}
	if im.flag(c, "slot.drop.on.stop", false) {
		im.refuse("slot.drop.on.stop is true, so stopping the connector would drop the slot and its unsent events: set it to false in the connector first")
	}
	if slices.Contains(c.list("skipped.operations"), "c") {
		im.refuse("skipped.operations skips inserts, which are the relay's events: remove c from it")
	}
	if c.get("message.prefix.include.list") != "" {
		im.refuse("message.prefix.include.list asks for logical messages: %s", useATable)
	}
	if im.flag(c, "provide.transaction.metadata", false) {
		im.refuse("provide.transaction.metadata makes a topic of transactions, which the relay does not write: remove it if nothing reads that topic")
	}
	for _, key := range c.keys() {
		if slices.ContainsFunc(rewriters, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) && c.get(key) != "" {
			// The name of a hashing mask ends in its salt.
			shown, _, _ := strings.Cut(key, ".with.salt.")
			im.refuse("%s alters rows, which the relay sends as they are: have the application write the final values, then remove it", shown)
		}
	}
	im.noteDifferences()
}

const useATable = "the relay reads a table, so have the application insert its events into one first"

func (im *importer) noteDifferences() {
	c := im.connector
	if im.flag(c, "extended.headers.enabled", true) {
		im.note("Records will not have the __debezium.context.* headers.")
	}
	if c.or("heartbeat.interval.ms", "0") != "0" {
		im.note("heartbeat.interval.ms: the relay moves its slot without heartbeats, so it writes no heartbeat topic and runs no heartbeat.action.query.")
	}
	if c.choice("errors.tolerance", "none") == "all" {
		im.note("errors.tolerance: the relay parks an event that it cannot send, where Connect skips it.")
	}
}

// checkSchemas refuses settings that matter only when schemas are written.
func (im *importer) checkSchemas(envelope bool) {
	keys := []string{"column.propagate.source.type", "datatype.propagate.source.type"}
	if envelope {
		keys = append(keys, "topic.naming.strategy", "topic.delimiter")
		if im.connector.choice("schema.name.adjustment.mode", "none") != "none" {
			keys = append(keys, "schema.name.adjustment.mode")
		}
	}
	for _, key := range keys {
		if im.connector.get(key) != "" {
			im.refuse("%s changes the schemas in the records: remove it if no consumer depends on that", key)
		}
	}
}
