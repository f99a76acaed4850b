package config

import (
	"os"
	"path/filepath"
	"testing"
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
		cfg := mustLoad(t, minimal+"  sasl: {mechanism: plain, username: app, password: "+password+"}\noutbox: {table: Outbox, retention: 7d, headers: [{name: A, value: 01}]}")
		if got := string(cfg.Kafka.SASL.Password); got != password {
			t.Errorf("password %s became %s", password, got)
		}
	}
}
