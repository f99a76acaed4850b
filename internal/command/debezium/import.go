package debezium

import (
	"fmt"
	"slices"
	"strings"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
)

// Imported is the result of an import.
type Imported struct {
	// Config is YAML that starts with the notes as a comment.
	Config string `json:"config"`
	// Notes say what the user must still do, what will differ, and which settings have no counterpart.
	Notes []string `json:"notes"`
}

// importer holds the state of one import.
type importer struct {
	connector, worker settings
	// producer has the settings of the connector's Kafka producer.
	producer layers
	out      document
	notes    []string
	refusals []string
}

// Import reads a connector's file and its worker's. Every error is a *event.Mistake that names all that stands in the way.
func Import(connectorPath, workerPath string) (*Imported, error) {
	connector, err := readSettings(connectorPath, connectorKind)
	if err != nil {
		return nil, event.Mistakef("cannot read the connector: %w", err)
	}
	worker, err := readSettings(workerPath, workerKind)
	if err != nil {
		return nil, event.Mistakef("cannot read the worker: %w", err)
	}
	switch class := connector.get("connector.class"); {
	case class == "":
		return nil, event.Mistakef("%s has no connector.class: give the connector's file first, and the worker's with --worker", connectorPath)
	case strings.HasPrefix(class, `"`):
		return nil, event.Mistakef("connector.class is %s: in a .properties file quotes are part of the value, so remove them", class)
	case strings.TrimSuffix(simpleName(class), "Connector") != "Postgres":
		return nil, event.Mistakef("connector.class is %s: the relay replaces only Debezium's Postgres connector", class)
	}
	im := &importer{connector: connector, worker: worker}
	im.postgres()
	im.kafka()
	im.source()
	im.outbox()
	im.checkConnector()
	im.listUnread()
	return im.finish()
}

func (im *importer) finish() (*Imported, error) {
	if len(im.refusals) > 0 {
		return nil, event.Mistakef("cannot import: %s", strings.Join(im.refusals, ". Also, "))
	}
	content, err := im.out.render(im.notes)
	if err == nil {
		err = config.CheckMapping(content)
	}
	if err != nil {
		return nil, event.Mistakef("cannot import: the connector's settings lead to a config in which %w", err)
	}
	return &Imported{Config: string(content), Notes: im.notes}, nil
}

func (im *importer) note(format string, args ...any) { im.notes = appendNew(im.notes, format, args) }

// refuse records a setting that the relay cannot reproduce. The message names it and says what to do.
func (im *importer) refuse(format string, args ...any) {
	im.refusals = appendNew(im.refusals, format, args)
}

// maxRemarks keeps the output for a file of nonsense short.
const maxRemarks = 50

func appendNew(remarks []string, format string, args []any) []string {
	remark := fmt.Sprintf(format, args...)
	if len(remarks) == maxRemarks || slices.Contains(remarks, remark) {
		return remarks
	}
	return append(remarks, remark)
}

// flag reads a boolean setting.
func (im *importer) flag(s settings, key string, fallback bool) bool {
	return im.oneOf(s, key, fmt.Sprint(fallback), "true", "false") == "true"
}

// oneOf reads a setting for which the relay can reproduce only some values.
func (im *importer) oneOf(s settings, key, fallback string, allowed ...string) string {
	value := s.choice(key, fallback)
	if !slices.Contains(allowed, value) {
		im.refuse("%s is %s, which the relay cannot reproduce: use one of %s, once the consumers can take it", s.name(key), value, strings.Join(allowed, ", "))
	}
	return value
}

func (im *importer) listUnread() {
	for _, file := range []struct {
		name string
		keys []string
	}{{"connector", im.connector.unread()}, {"worker", im.worker.unread()}} {
		if len(file.keys) > 0 {
			im.notes = append(im.notes, fmt.Sprintf("These settings of the %s do not shape the records and have no counterpart here: %s.",
				file.name, strings.Join(file.keys, ", ")))
		}
	}
}
