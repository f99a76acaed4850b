// Package bed runs real Postgres and Kafka servers, faulty links and the built relay on loopback,
// for tests, benchmarks and the demo. It needs Linux, and shares no code with the relay.
//
// Whatever is started with a T ends with that T, and an error fails that T.
// A program gets its T from NewScope.
package bed

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// T is the part of testing.TB that the bed needs.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Patience bounds every wait. It is long because tests share a loaded machine.
const Patience = 90 * time.Second

// Must fails t if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually waits until done reports true.
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	Within(t, Patience, what, done)
}

// Within is Eventually with a limit of the caller's choice.
func Within(t T, limit time.Duration, what string, done func() bool) {
	t.Helper()
	if !poll(limit, done) {
		t.Fatalf("waited %s for %s", limit, what)
	}
}

// Retry waits until try succeeds, and fails t with its last error if it never does.
func Retry(t T, try func() error) {
	t.Helper()
	var err error
	if !poll(Patience, func() bool { err = try(); return err == nil }) {
		t.Fatalf("still after %s: %v", Patience, err)
	}
}

func poll(limit time.Duration, done func() bool) bool {
	started := time.Now()
	for pause := 5 * time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		waited := time.Since(started)
		if waited > limit {
			return false
		}
		// Each look costs CPU, so a long wait looks less often.
		time.Sleep(max(pause, min(waited/10, 500*time.Millisecond)))
	}
	return true
}

// Name returns a new name that suits a database, role, slot or topic.
func Name(prefix string) string { return prefix + "_" + strings.ToLower(rand.Text()[:8]) }

// Service returns the path that scripts/services.sh prints, such as for "kcat" or "postgres", "18".
func Service(t T, nameAndVersion ...string) string {
	t.Helper()
	key := fmt.Sprint(nameAndVersion)
	if path, known := services.Load(key); known {
		return path.(string)
	}
	path := strings.TrimSpace(Output(t, exec.Command(filepath.Join(Root(t), "scripts", "services.sh"), nameAndVersion...)))
	services.Store(key, path)
	return path
}

var services sync.Map

// Output runs a command that must succeed, and returns its standard output.
func Output(t T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, stderr.String())
	}
	return string(out)
}
