package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestHealthAsksTheRunningProcess(t *testing.T) {
	t.Parallel()
	f := setup(t)
	link := f.postgresLink()
	relay := f.start()
	expect := func(listen string, code int, text string, args ...string) {
		t.Helper()
		cmd := f.binary.Command(append([]string{"health"}, args...)...)
		// As in a container, the variables are only part of the config.
		cmd.Env = append(cmd.Env, "OUTBOX_RELAY_HTTP_LISTEN="+listen, "OUTBOX_RELAY_KAFKA_SASL_PASSWORD=secret")
		result := bed.Start(t, "health", cmd).Result()
		if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, text) {
			t.Fatalf("health %v at %q gave %+v, want exit code %d and %q", args, listen, result, code, text)
		}
	}
	port := strings.TrimPrefix(relay.HTTP, "127.0.0.1")
	for _, listen := range []string{relay.HTTP, port, "0.0.0.0" + port, "[::]" + port} {
		expect(listen, 0, "/healthz: ok")
	}
	expect("", 0, "/readyz: ok", "--ready", "--config", bed.Config{"http.listen": relay.HTTP}.File(t))
	expect("nonsense", 2, "write host:port")

	link.Cut()
	relay.WaitMode("connecting")
	expect(port, 0, `"ok": true`, "--json")
	expect(port, 1, "/readyz: connecting", "--ready")

	relay.Signal(syscall.SIGSTOP)
	expect(port, 1, "no answer")
	relay.Kill()
	expect(port, 1, `"ok": false`, "--json")
}
