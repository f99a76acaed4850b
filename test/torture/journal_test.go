package torture

import (
	"log"
	"os"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// journal is a bed.T that logs to a file, since a run starts hundreds of processes.
// The file is kept if the test fails.
type journal struct {
	*testing.T
	file *log.Logger
}

func newJournal(t *testing.T) journal {
	file, err := os.CreateTemp("", "torture-*.log")
	bed.Must(t, err)
	t.Cleanup(func() {
		bed.Must(t, file.Close())
		if t.Failed() {
			t.Logf("the faults and all logs are in %s", file.Name())
			return
		}
		bed.Must(t, os.Remove(file.Name()))
	})
	return journal{t, log.New(file, "", log.Lmicroseconds)}
}

func (j journal) Logf(format string, args ...any) { j.file.Printf(format, args...) }
