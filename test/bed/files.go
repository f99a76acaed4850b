package bed

import (
	"os"
	"path/filepath"
	"syscall"
)

// TempDir makes a folder that is removed when t ends.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "outbox-relay-")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// WriteFile writes a file in a new temporary folder and returns its path.
func WriteFile(t T, name, content string) string {
	t.Helper()
	path := filepath.Join(TempDir(t), name)
	Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Root returns the top folder of the repository, which the working directory must be in.
func Root(t T) string {
	t.Helper()
	dir, err := os.Getwd()
	Must(t, err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "scripts", "services.sh")); err == nil {
			return dir
		}
	}
	t.Fatalf("run this from inside the outbox-relay repository")
	return ""
}

// lockFile waits for a lock that other processes respect too.
func lockFile(t T, path string) (unlock func()) {
	t.Helper()
	file, err := os.Create(path)
	Must(t, err)
	Must(t, syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	return func() { _ = file.Close() }
}
