package bed

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
)

// ErrNoHistory means that this copy of the repository lacks a commit, as an export or a shallow clone does.
var ErrNoHistory = errors.New("the commit is not in this copy's git history")

// PastBinary builds the relay as it was at a commit, and keeps it under bin/ for later runs.
func PastBinary(t T, commit string) (Binary, error) {
	t.Helper()
	path := filepath.Join(Root(t), "bin", "test", "outbox-relay-"+commit)
	Must(t, os.MkdirAll(filepath.Dir(path), 0o750))
	defer lockFile(t, path+".lock")()
	if _, err := os.Stat(path); err == nil {
		return Binary(path), nil
	}
	if exec.Command("git", "-C", Root(t), "cat-file", "-e", commit+"^{commit}").Run() != nil {
		return "", ErrNoHistory
	}
	source := TempDir(t)
	archive := filepath.Join(source, "source.tar")
	Output(t, exec.Command("git", "-C", Root(t), "archive", "--output", archive, commit))
	Output(t, exec.Command("tar", "-xf", archive, "-C", source))
	// An interrupted build must not pass for a finished one.
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", path+".new", "./cmd/outbox-relay")
	build.Dir, build.Env = source, append(os.Environ(), "CGO_ENABLED=0")
	Output(t, build)
	Must(t, os.Rename(path+".new", path))
	return Binary(path), nil
}
