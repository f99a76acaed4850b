package e2e

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// start starts a relay and waits until it is ready.
func (f *fixture) start() *bed.Relay {
	f.t.Helper()
	return f.binary.Start(f.t, f.config, "run")
}

// launch starts a relay that may never become ready.
func (f *fixture) launch() *bed.Relay {
	f.t.Helper()
	return f.binary.Launch(f.t, f.config, "run")
}

// startStreaming starts a relay on a tracked table, and waits until it has gone from polling to the stream.
func (f *fixture) startStreaming() *bed.Relay {
	f.t.Helper()
	relay := f.start()
	relay.WaitMode("wal")
	return relay
}

func (f *fixture) startStandbyRelay() *bed.Relay {
	f.t.Helper()
	relay := f.start()
	relay.WaitMode("standby")
	return relay
}

// startFile runs a relay on the text of a config file, with further environment variables.
func (f *fixture) startFile(config string, environment ...string) *bed.Relay {
	f.t.Helper()
	run := f.binary.Command("run", "--config", bed.WriteFile(f.t, "relay.yaml", config))
	run.Env = append(run.Env, environment...)
	relay := bed.Serve(f.t, "outbox-relay run", run)
	f.db.AwaitStreaming(relay.Process, f.name)
	relay.WaitReady()
	return relay
}

// relayAllAndStop runs a relay until it has confirmed every row of a tracked table.
func (f *fixture) relayAllAndStop() {
	f.t.Helper()
	relay := f.start()
	f.awaitSnapshot()
	relay.Stop()
}

// testedBinary has the race detector only if RACE is set, as that costs the relay five times the CPU.
func testedBinary(t *testing.T) bed.Binary {
	t.Helper()
	if os.Getenv("RACE") != "" {
		return bed.RaceBinary(t)
	}
	return bed.ReleaseBinary(t)
}

// binaryFor leaves out the race detector for a command that does its work on one goroutine.
func (f *fixture) binaryFor(command string) bed.Binary {
	if f.binary == testedBinary(f.t) && slices.Contains([]string{"init", "status", "parked", "teardown"}, command) {
		return bed.ReleaseBinary(f.t)
	}
	return f.binary
}

// run runs a command to its end.
func (f *fixture) run(args ...string) bed.Result {
	f.t.Helper()
	return f.binaryFor(args[0]).Run(f.t, f.config, args...)
}

// mustRun runs a command that must succeed, and returns its standard output.
func (f *fixture) mustRun(args ...string) string {
	f.t.Helper()
	return f.binaryFor(args[0]).MustRun(f.t, f.config, args...)
}

// reportOf runs a command with --json, and decodes what it prints.
func reportOf[R any](f *fixture, args ...string) (report R, code int) {
	f.t.Helper()
	result := f.run(append(args, "--json")...)
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		f.t.Fatalf("%v: %v in %+v", args, err, result)
	}
	return report, result.Code
}

func assertMentions(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}
