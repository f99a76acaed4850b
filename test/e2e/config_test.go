package e2e

import (
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

const configSecret = "hunter2"

// assertMistake checks for exit code 2, and one line that has all of parts and no secret.
func assertMistake(t *testing.T, result bed.Result, parts ...string) {
	t.Helper()
	line := strings.TrimSuffix(result.Stderr, "\n")
	result.AssertFails(2, parts...)
	if result.Stdout != "" || strings.ContainsAny(line, "\n\x1b") || strings.Contains(line, configSecret) {
		t.Errorf("want one line without the secret, got %+v", result)
	}
}

func TestConfigMistakeIsOneLine(t *testing.T) {
	t.Parallel()
	binary, unused := testedBinary(t), bed.FreeAddr(t)
	valid := "name: orders\npostgres:\n  url: postgres://app:" + configSecret + "@" + unused + "/app\nkafka:\n  brokers: [" + unused + "]\n"
	for name, c := range map[string]struct{ file, variable, want string }{
		"misspelt key":     {file: valid + "  compressor: gzip\n", want: "line 6: unknown key kafka.compressor: did you mean kafka.compression?"},
		"no unit":          {file: valid + "source: {poll_interval: 5}\n", want: "source.poll_interval"},
		"variable":         {file: valid, variable: "OUTBOX_RELAY_SOURCE_MODE=\x1b[2Jstream", want: "OUTBOX_RELAY_SOURCE_MODE"},
		"secret as alias":  {file: valid + "  sasl:\n    password: *" + configSecret + "\n", want: "quotes"},
		"secret in a key":  {file: valid + "  sasl: {password:" + configSecret + "}\n", want: "colon and a space"},
		"secret in broker": {file: valid, variable: "OUTBOX_RELAY_KAFKA_BROKERS=app:" + configSecret + "@" + unused, want: "host:port"},
		"malformed URL":    {file: valid, variable: "OUTBOX_RELAY_POSTGRES_URL=postgres://app:" + configSecret + "%zz@" + unused + "/app", want: "postgres.url"},
		"illegal slot":     {file: valid, variable: "OUTBOX_RELAY_NAME=Orders-Relay", want: "use orders_relay"},
		"illegal topic":    {file: valid + "outbox: {topic: 'my topic'}\n", want: "outbox.topic"},
		"empty":            {want: "name is required"},
	} {
		t.Run(name, func(t *testing.T) {
			run := binary.Command("run", "--config", bed.WriteFile(t, "relay.yaml", c.file))
			run.Env = append(run.Env, "OUTBOX_RELAY_LOG_LEVEL=warn", c.variable)
			assertMistake(t, bed.Serve(t, "outbox-relay run", run).Result(), c.want)
		})
	}
}

func TestConfigThatDoesNotFitTheTable(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec("ALTER TABLE outbox ADD tags text[]")
	for want, changes := range map[string]bed.Config{
		"outbox.table":             {"outbox.table": "Outbox"},
		"outbox.columns.key":       {"outbox.columns.key": "aggregateId"},
		"outbox.topic":             {"outbox.topic": "{destination}"},
		"outbox.columns.partition": {"outbox.columns.partition": "type"},
		"outbox.types.strict":      {"outbox.types.strict": true, "outbox.headers": []map[string]string{{"column": "tags"}}},
	} {
		changes["log.level"] = "warn"
		assertMistake(t, f.binary.Run(t, f.config.With(changes), "run"), want)
	}
}
