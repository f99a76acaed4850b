package debezium

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

// placement is one entry of table.fields.additional.placement.
type placement struct{ column, name string }

func (im *importer) outbox() {
	table := im.table()
	router, found := im.router(table)
	if !found {
		return
	}
	im.out.set("outbox.table", text(table.String()), "Debezium matches this name in any case; the relay needs it as the catalog has it.")
	column := func(key, setting, fallback string) {
		im.out.setText("outbox.columns."+key, im.value(router.or(setting, fallback)), "")
	}
	column("id", "table.field.event.id", "id")
	column("key", "table.field.event.key", "aggregateid")
	column("payload", "table.field.event.payload", "payload")
	column("timestamp", "table.field.event.timestamp", "")
	if len(router.under("tracing.").keys()) > 0 {
		column("trace_context", "tracing.span.context.field", "tracingspancontext")
		im.note("The trace context is passed on as it was written; the relay adds no span of its own.")
	} else if strings.Contains(im.producer.get("interceptor.classes"), "Tracing") {
		im.note("If the table has the column tracingspancontext, set outbox.columns.trace_context to it to keep the traces joined.")
	}
	placed := im.placements(router)
	if partitions := placed["partition"]; len(partitions) > 0 {
		im.out.set("outbox.columns.partition", text(partitions[len(partitions)-1].column))
	}
	routedBy := im.literal(router, "route.by.field", "aggregatetype")
	im.topic(router, routedBy)
	if headers := placed["header"]; len(headers) > 0 {
		im.out.set("outbox.headers", placements(headers))
	}
	if im.flag(router, "route.tombstone.on.empty.payload", false) {
		im.out.set("outbox.tombstone_on_empty", boolean(true))
	}
	im.formats(router, placed["envelope"], im.sourceTopic(table)+".{"+routedBy+"}.Value")
}

// sourceTopic is the topic of the table's changes before they are routed.
func (im *importer) sourceTopic(table config.TableName) string {
	return im.value(cmp.Or(im.connector.get("topic.prefix"), im.connector.get("database.server.name"))) + "." + table.String()
}

// router returns the settings of the EventRouter, which must be the only transform.
func (im *importer) router(table config.TableName) (router settings, found bool) {
	for _, alias := range im.connector.list("transforms") {
		transform := im.connector.under("transforms." + alias + ".")
		switch class := transform.get("type"); {
		case simpleName(class) == "EventRouter" && !found:
			router, found = transform, true
			im.checkPredicate(transform, table)
		case simpleName(class) == "DecodeLogicalDecodingMessageContent":
			im.refuse("%s is %s, which takes events from logical messages: %s", transform.name("type"), class, useATable)
		default:
			im.refuse("%s is %s, a transform that the relay cannot run: import a copy of the file without it, "+
				"then get its effect from the keys in docs/mapping.md", transform.name("type"), cmp.Or(class, "missing"))
		}
	}
	if !found {
		im.refuse("transforms has no io.debezium.transforms.outbox.EventRouter, so the connector sends change events: the relay replaces only an outbox connector")
	}
	return router, found
}

// checkPredicate accepts a condition on the router that holds for every insert into the table.
func (im *importer) checkPredicate(router settings, table config.TableName) {
	alias := router.get("predicate")
	if alias == "" {
		return
	}
	predicate, negated := im.connector.under("predicates."+alias+"."), im.flag(router, "negate", false)
	switch simpleName(predicate.get("type")) {
	case "RecordIsTombstone":
		if negated {
			return
		}
	case "TopicNameMatches":
		if matches, err := regexp.MatchString(`^(?:`+predicate.get("pattern")+`)$`, im.sourceTopic(table)); err == nil && matches != negated {
			return
		}
	}
	im.refuse("%s may keep rows of %s from the router, and the relay routes them all: remove it if it does not", router.name("predicate"), table)
}

func (im *importer) placements(router settings) map[string][]placement {
	const key = "table.fields.additional.placement"
	placed := map[string][]placement{}
	im.literal(router, key, "")
	for _, entry := range router.list(key) {
		parts := strings.Split(entry, ":")
		for i := range parts {
			parts[i] = strings.TrimSpace(parts[i])
		}
		if len(parts) < 2 || len(parts) > 3 || !slices.Contains([]string{"header", "envelope", "partition"}, strings.ToLower(parts[1])) {
			im.refuse("%s has the entry %q: write column:header, column:envelope or column:partition, and then :alias if there is one", router.name(key), entry)
			continue
		}
		place := strings.ToLower(parts[1])
		placed[place] = append(placed[place], placement{column: parts[0], name: cmp.Or(strings.Join(parts[2:], ""), parts[0])})
	}
	if router.choice("table.field.additional.missing", "") == "ignore" || !im.flag(router, "table.fields.additional.error.on.missing", true) {
		im.note("Debezium skipped a column of %s that it did not see. Remove from outbox.headers and outbox.envelope "+
			"any that the table lacks or that the connector's column lists hide.", router.name(key))
	}
	return placed
}
