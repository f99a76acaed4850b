package config

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/mapping"
)

const minimal = "name: orders\npostgres:\n  url: postgres://app@db/app\nkafka:\n  brokers: [kafka:9092]\n"

func load(t *testing.T, content string, use Use) (*Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "relay.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path, use)
}

func mustLoad(t *testing.T, content string) *Config {
	t.Helper()
	cfg, err := load(t, content, ForRelay)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestTextStaysAsTyped(t *testing.T) {
	for _, password := range []string{"0123", "1e3", "true", "0x1F", "1.50", "2024-01-02", "1_000"} {
		cfg := mustLoad(t, minimal+"  sasl: {mechanism: plain, username: app, password: "+password+"}")
		if got := string(cfg.Kafka.SASL.Password); got != password {
			t.Errorf("password %s became %s", password, got)
		}
	}
}

func TestValues(t *testing.T) {
	cfg := mustLoad(t, minimal+`  buffer_size: 1.5 MiB
  create_topics: yes
  compression: ZSTD
source: {wal_budget: 2GB}
inbox: {window: 1d12h, table: '"a.b"."c""d"', topics: "a, b"}
outbox: {table: Outbox, retention: 0.5d, columns: {key: null}, headers: [{name: X-Id, value: 01}]}`)
	for _, pair := range [][2]any{
		{cfg.Kafka.BufferSize, Size(3 << 19)}, {cfg.Kafka.CreateTopics, true}, {cfg.Source.WALBudget, Size(2e9)},
		{cfg.Inbox.Window, 36 * time.Hour}, {cfg.Inbox.Table, TableName{"a.b", `c"d`}}, {cfg.Inbox.Topics, []string{"a", "b"}},
		{cfg.Outbox.Table, TableName{"public", "Outbox"}}, {cfg.Outbox.Retention, 12 * time.Hour},
		{cfg.Mapping().Columns(), []string{"id", "payload", "aggregatetype"}},
		{cfg.Outbox.Headers, []mapping.Header{{Name: "X-Id", Value: new("01")}}},
		{cfg.Kafka.Compression, "zstd"}, {cfg.Postgres.Slot, "orders"}, {cfg.Kafka.PositionTopic, "outbox-relay.orders.position"},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("got %#v, want %#v", pair[0], pair[1])
		}
	}
}

func TestEnvironmentAloneEqualsTheFile(t *testing.T) {
	want := mustLoad(t, minimal+"  tls: {enabled: true}\noutbox: {headers: [{name: eventType, column: type}]}\ninbox: {topics: [a, b]}")
	for key, value := range map[string]string{
		"name": "orders", "postgres.url": "postgres://app@db/app", "kafka.brokers": "[kafka:9092]", "kafka.tls.enabled": "true",
		"outbox.headers": `[{"name": "eventType", "column": "type"}]`, "inbox.topics": "a, b", "source.mode": "", "service_host": "x",
	} {
		t.Setenv(variableOf(key), value)
	}
	got, err := Load("", ForRelay)
	if err != nil {
		t.Fatal(err)
	}
	assertSame(t, got, want)
	assertSame(t, mustLoad(t, "name: other\nkafka: {brokers: [a:1, b:2]}"), want)
}

func assertSame(t *testing.T, got, want *Config) {
	t.Helper()
	got.mapping, want.mapping = nil, nil
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(minimal)
	for _, content := range []string{
		"\ufeff" + strings.ReplaceAll(minimal, "\n", "\r\n"), utf16, "---\n" + minimal + "---\n# end\n",
		strings.NewReplacer(": ", " :   ", "\n", "  # note\n\n").Replace(minimal) + "outbox:\n",
	} {
		assertSame(t, mustLoad(t, content), mustLoad(t, minimal))
	}
}

func TestReferences(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "secrets"), []byte("user = app \r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PASSWORD", "p@ss/w rd${env:HOME}")
	t.Setenv("ADDRESS", "db:5432")
	cfg := mustLoad(t, strings.ReplaceAll(`name: orders
postgres: {url: "postgres://${file:DIR/secrets:user}:${env:PASSWORD}@${env:ADDRESS}/app"}
kafka: {brokers: "${env:ADDRESS},b:1", sasl: {mechanism: plain, username: "${dir:DIR:secrets}", password: "${env:PASSWORD}"}}`, "DIR", dir))
	got := []string{string(cfg.Postgres.URL), cfg.Kafka.Brokers[0], cfg.Kafka.SASL.Username, string(cfg.Kafka.SASL.Password)}
	want := []string{"postgres://app:p%40ss%2Fw%20rd%24%7Benv%3AHOME%7D@db:5432/app", "db:5432", "user = app ", "p@ss/w rd${env:HOME}"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMistakes(t *testing.T) {
	for addition, want := range map[string]string{
		"htpp:":                                      "line 6: unknown key htpp: did you mean http?",
		"  url: hunter2":                             "did you mean postgres.url? Check the indentation",
		"http.listen: :1":                            "on a line of its own",
		"outbox: {headers: [{colum: a}]}":            "did you mean outbox.headers[0].column?",
		"name: again":                                "name is set twice",
		"---\nname: second":                          "a second YAML document",
		"outbox: {topic: {aggregatetype}}":           "put it in quotes",
		"outbox: {headers: {eventType: type}}":       "must be a list",
		"outbox: public.outbox":                      "expected keys such as outbox.",
		"\tx: 1":                                     "not tabs",
		"outbox: {retention: 7}":                     "outbox.retention is \"7\": write a duration",
		"outbox: {retention: -1h}":                   "above zero",
		"outbox: {retention: 999999999d}":            "write a duration",
		"outbox: {table: a.b.c}":                     "schema.table",
		"source: {poll_interval: off}":               "cannot be off",
		"source: {wal_budget: 1024}":                 "with its unit",
		"source: {wal_budget: '1,5GiB'}":             "with its unit",
		"source: {backfill: all, backfill_where: x}": "exclude each other",
		"parking: {max_events: 1.9}":                 "whole number",
		"  create_topics: 2":                         "true or false",
		"  partitioner: crc":                         "murmur2, crc32 or fnv1a",
		"  tls: {ca_file: ca.pem}":                   "kafka.tls.enabled is false",
		"  sasl: {password: hunter2}":                "kafka.sasl.mechanism is none",
		"  sasl: {password: a,hunter2}":              "holds a comma",
		"  sasl: {password: [hunter2]}":              "single value",
		"  sasl:\n    password: !hunter2":            "put the value in quotes",
		"  sasl:\n    password: &hunter2":            "put the value in quotes",
		"  sasl:\n    password: ${env:NOT_SET}":      "${env:NOT_SET}, but that variable is not set",
		"  sasl:\n    password: ${PASSWORD}":         "write ${env:NAME}",
		"http: {listen: 9717}":                       "host:port",
		"#" + strings.Repeat("x", 1<<20):             "larger than 1.0 MiB",
	} {
		_, err := load(t, minimal+addition, ForRelay)
		if _, ok := errors.AsType[*event.Mistake](err); !ok || !strings.Contains(err.Error(), want) ||
			strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.60q gave %v, want one line with %q", addition, err, want)
		}
	}
}

func TestInboxNeedsNoName(t *testing.T) {
	nameless := strings.TrimPrefix(minimal, "name: orders\n")
	if _, err := load(t, nameless+"inbox: {consumer: pharmacy, topics: [a]}", ForInbox); err != nil {
		t.Error(err)
	}
	if _, err := load(t, nameless, ForInbox); err == nil || !strings.Contains(err.Error(), "OUTBOX_RELAY_INBOX_CONSUMER") {
		t.Errorf("got %v", err)
	}
}

func TestURLLosesItsLineEnding(t *testing.T) {
	t.Setenv("OUTBOX_RELAY_POSTGRES_URL", "postgres://app@db/app\r\n")
	cfg, err := Load("", ForInboxSetup)
	if err != nil {
		t.Fatal(err)
	}
	if got := string(cfg.Postgres.URL); got != "postgres://app@db/app" {
		t.Fatalf("the URL is %q", got)
	}
}
