package mapping

import (
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/mapping/format"
)

const cloudEventID = "ce_id"

// attribute is one header of the CloudEvents Kafka binding's binary mode.
type attribute struct {
	header, setting string
	template        template
	required        bool
}

func (m *Mapping) compileCloudEvents() error {
	options := m.options.CloudEvents
	if options == (CloudEvents{}) {
		return nil
	}
	if options.Source == "" || options.Type == "" {
		return errors.New(`outbox.cloudevents needs a source and a type, as in {source: /admissions, type: "{type}"}`)
	}
	for _, given := range []struct{ header, key, text string }{
		{"ce_source", "source", options.Source},
		{"ce_type", "type", options.Type},
		{"ce_subject", "subject", options.Subject},
		{"ce_time", "time", options.Time},
		{"ce_dataschema", "data_schema", options.DataSchema},
		{"content-type", "content_type", options.ContentType},
	} {
		setting := "outbox.cloudevents." + given.key
		parsed, err := m.columnTemplate(setting, given.text)
		if err != nil {
			return err
		}
		if parsed != nil {
			m.attributes = append(m.attributes, attribute{given.header, setting, parsed, given.key == "source" || given.key == "type"})
		}
	}
	return nil
}

func (b *binder) cloudEventHeaders() []headerWriter {
	if b.attributes == nil {
		return nil
	}
	writers := []headerWriter{oneHeader("ce_specversion", constant("1.0"))}
	if b.options.IDHeader != cloudEventID {
		writers = append(writers, oneHeader(cloudEventID, b.id()))
	}
	for _, attribute := range b.attributes {
		writers = append(writers, attribute.writer(attribute.template.reader(b.attributeText)))
	}
	return writers
}

// attributeText reads a column as CloudEvents writes its types: a time in RFC 3339, and bytes in base64.
func (b *binder) attributeText(name string) reader {
	encode := map[uint32]format.Encoder{
		format.OIDTimestamp: format.TimeLayout(time.RFC3339Nano), format.OIDTimestampTZ: format.TimeLayout(time.RFC3339Nano),
		format.OIDBool: format.AppendBool, format.OIDBytea: format.Base64(base64.StdEncoding),
	}
	return b.encoded(name, b.verbatim(name), encode[b.column(name).Type])
}

// writer leaves out an optional attribute that has no value, since CloudEvents forbids empty ones.
func (a attribute) writer(read reader) headerWriter {
	return func(record *event.Record, row event.Row) error {
		value, err := read(row)
		if len(value) > 0 {
			record.Headers = append(record.Headers, event.Header{Name: a.header, Value: value})
		} else if err == nil && a.required {
			return fmt.Errorf("%s is NULL or empty for this row, and a CloudEvent needs it", a.setting)
		}
		return err
	}
}
