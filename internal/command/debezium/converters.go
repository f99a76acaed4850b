package debezium

import (
	"strings"

	"github.com/outbox-relay/outbox-relay/internal/mapping"
)

func (im *importer) formats(router settings, envelope []placement, schemaName string) {
	key, value := im.converter("key.converter"), im.converter("value.converter")
	expand := im.flag(router, "table.expand.json.payload", false)
	if value == mapping.FormatRaw && (expand || len(envelope) > 0) {
		im.note("value.converter made Java's Struct{...} text of an envelope or an expanded payload. The relay writes JSON.")
		if expand = expand && len(envelope) > 0; len(envelope) > 0 {
			value = mapping.FormatJSON
		}
	}
	im.out.set("outbox.key_format", text(key), "The key's bytes decide its partition: another format would move keys.")
	im.out.set("outbox.value_format", text(value))
	if expand {
		im.out.set("outbox.expand_json", boolean(true), "Unlike Debezium, the relay keeps nulls, empty arrays and the digits of numbers.")
		router.get("table.json.payload.null.behavior")
		router.get("table.json.payload.empty.array.behavior")
	}
	valueSchema := strings.HasSuffix(value, mapping.FormatJSONSchema)
	if len(envelope) > 0 {
		im.out.set("outbox.envelope", placements(envelope))
		if valueSchema {
			im.out.set("outbox.envelope_schema", text(schemaName))
			im.out.setText("outbox.columns.schema_version", router.get("table.field.event.schema.version"), "")
		}
	}
	if valueSchema || strings.HasSuffix(key, mapping.FormatJSONSchema) {
		im.checkSchemas(valueSchema && len(envelope) > 0)
	}
	im.checkHeaderConverter()
	im.types()
}

func (im *importer) types() {
	for _, mode := range []struct {
		key, setting string
		// allowed starts with the default.
		allowed []string
	}{
		{"binary", "binary.handling.mode", []string{"bytes", "base64", "base64-url-safe", "hex"}},
		{"decimal", "decimal.handling.mode", []string{"precise", "string", "double"}},
		{"time", "time.precision.mode", []string{"adaptive", "adaptive_time_microseconds", "connect"}},
	} {
		im.out.setText("outbox.types."+mode.key, im.oneOf(im.connector, mode.setting, mode.allowed[0], mode.allowed...), mode.allowed[0])
	}
	im.out.set("outbox.types.strict", boolean(true), "Stop at the start if a column's type would not be written as Debezium writes it.")
}

// owner returns the file that decides a converter. Connect reads a converter's options only from the file that names its class.
func (im *importer) owner(key string) settings {
	if im.connector.get(key) != "" {
		// The worker's converter is overridden, not left behind.
		for _, option := range im.worker.under(key).keys() {
			im.worker.get(key + option)
		}
		return im.connector
	}
	for _, option := range im.connector.under(key + ".").keys() {
		im.connector.get(key + "." + option)
		im.note("Connect ignores the connector's %s.%s, as the connector sets no %[1]s. So does this config.", key, option)
	}
	return im.worker
}

func (im *importer) converter(key string) string {
	owner := im.owner(key)
	if owner.get(key) == "" {
		im.refuse("%s is set in neither file: add it to the worker's, as the worker has it", key)
		return mapping.FormatRaw
	}
	return im.format(owner, key, owner.under(key+"."))
}

// format returns the relay's format for the converter that a key names.
func (im *importer) format(owner settings, key string, options settings) string {
	class := owner.get(key)
	switch strings.TrimSuffix(simpleName(class), "Converter") {
	case "String":
		im.oneOf(options, "converter.encoding", "utf-8", "utf-8", "utf8")
	case "Json":
		im.oneOf(options, "decimal.format", "base64", "base64")
		options.get("replace.null.with.default")
		if im.flag(options, "schemas.enable", true) {
			return mapping.FormatJSONSchema
		}
		return mapping.FormatJSON
	case "ByteArray", "BinaryData", "ByteBuffer":
		const delegate = "delegate.converter.type"
		if options.get(delegate) != "" && !strings.HasPrefix(class, "org.apache.kafka.") {
			if format := im.format(options, delegate, options.under(delegate+".")); format != mapping.FormatRaw {
				return mapping.BytesOr + strings.TrimPrefix(format, mapping.BytesOr)
			}
		}
	case "CloudEvents":
		im.refuse("%s is %s, which writes structured CloudEvents: move the consumers to binary mode, "+
			"import a copy of the file with StringConverter, and add outbox.cloudevents", owner.name(key), class)
	default:
		im.refuse("%s is %s, whose bytes the relay cannot make, as it uses no schema registry: have the application write "+
			"the final bytes to a bytea column, and import a copy of the file with ByteArrayConverter", owner.name(key), class)
	}
	return mapping.FormatRaw
}

func (im *importer) checkHeaderConverter() {
	const key = "header.converter"
	class := im.owner(key).get(key)
	if name := simpleName(class); name != "" && name != "SimpleHeaderConverter" && name != "StringConverter" {
		im.refuse("%s is %s, and the relay writes headers as plain text: remove it once the consumers can read that", key, class)
	}
}
