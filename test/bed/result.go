package bed

import (
	"fmt"
	"strings"
)

// Result is what a finished command left.
type Result struct {
	Code           int
	Stdout, Stderr string
	t              T
}

// Result waits for the process to end.
func (p *Process) Result() Result {
	p.t.Helper()
	return Result{Code: p.Wait(), Stdout: p.stdout.String(), Stderr: p.stderr.String(), t: p.t}
}

func (r Result) String() string {
	return fmt.Sprintf("exit code %d, output %.2000q and error output %q", r.Code, r.Stdout, r.Stderr)
}

// AssertFails checks the exit code, and that the error, which is the last line of standard error, has all of parts.
func (r Result) AssertFails(code int, parts ...string) Result {
	r.t.Helper()
	stderr := strings.TrimSpace(r.Stderr)
	return r.assert(code, stderr[strings.LastIndexByte(stderr, '\n')+1:], parts)
}

// AssertPrints checks the exit code, and that standard output has all of parts.
func (r Result) AssertPrints(code int, parts ...string) Result {
	r.t.Helper()
	return r.assert(code, r.Stdout, parts)
}

func (r Result) assert(code int, text string, parts []string) Result {
	r.t.Helper()
	if r.Code != code || !containsAll(text, parts) {
		r.t.Fatalf("got %s; want exit code %d and %q", r, code, parts)
	}
	return r
}
