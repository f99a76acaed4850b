package config

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestTypos(t *testing.T) {
	for name, meant := range map[string]string{
		"OUTBOX_RELAY_OUTBOX_RETENSION": "OUTBOX_RELAY_OUTBOX_RETENTION",
		"OUTBOX_RELAY_RETENTION":        "OUTBOX_RELAY_OUTBOX_RETENTION",
		"OUTBOX_RELAY_KAFKA__BROKER":    "OUTBOX_RELAY_KAFKA_BROKERS",
		"OUTBOXRELAY_KAFKA_DELIVERY":    "OUTBOX_RELAY_KAFKA_DELIVERY",
		"outbox_relay_log_level":        "OUTBOX_RELAY_LOG_LEVEL",
	} {
		if got := Typos([]string{name + "=a=b"}); !slices.Equal(got, []Typo{{name, meant}}) {
			t.Errorf("%s: got %v, want %s", name, got, meant)
		}
	}
	harmless := []string{"PATH=", "OUTBOX_RELAY_PORT=", "OUTBOX_RELAY_SERVICE_HOST=", "OUTBOX_RELAY_SERVICE_PORT_HTTP=", "OUTBOX_RELAY_PORT_9717_TCP_ADDR="}
	for _, key := range Keys() {
		harmless = append(harmless, variableOf(key)+"=x")
	}
	if got := Typos(harmless); got != nil {
		t.Errorf("got %v", got)
	}
}

func TestAnUnknownKeyAfterASecretBetweenBraces(t *testing.T) {
	for document, want := range map[string]string{
		`{"postgres": {"url": "postgres://db/app", "tls": {"enabled": true}}}`: "unknown key postgres.tls",
		`{"postgres": {"url": "postgres://db/app", "hosts": ["a"]}}`:           "unknown key postgres.hosts",
		`{"postgres": {"url": "postgres://db/app", "slots": ""}}`:              "did you mean postgres.slot?",
		`{postgres: {url: postgres://db/app, tls: {enabled: true}}}`:           "unknown key postgres.tls",
		`{kafka: {sasl: {password: first,second}}}`:                            "kafka.sasl.password holds a comma",
	} {
		if _, err := parseYAML([]byte(document), "", reflect.TypeFor[Config]()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", document, err, want)
		}
	}
}
