package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// The demo checks its own result, and is also what runs the programs under examples/.
func TestDemo(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("go", "run", "./demo")
	cmd.Dir = bed.Root(t) + "/test"
	out := bed.Output(t, cmd)
	for _, want := range []string{"roll back", "PatientAdmitted  id ", "(repeat)", "exactly once"} {
		if !strings.Contains(out, want) {
			t.Errorf("the demo does not say %q:\n%s", want, out)
		}
	}
}
