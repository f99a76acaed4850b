package bed

import (
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
)

// Unprivileged makes cmd run as nobody if this program is root, which Postgres and PgBouncer refuse.
func Unprivileged(t T, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	cmd.Dir, cmd.Env = "/", cleanEnviron()
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: nobody(t), Pdeathsig: syscall.SIGKILL}
	return cmd
}

// GiveAway hands a file or folder to the user that Unprivileged commands run as.
func GiveAway(t T, path string) {
	t.Helper()
	if owner := nobody(t); owner != nil {
		Must(t, os.Chown(path, int(owner.Uid), int(owner.Gid)))
	}
}

// nobody returns nil unless this program is root.
func nobody(t T) *syscall.Credential {
	t.Helper()
	if os.Geteuid() != 0 {
		return nil
	}
	account, err := user.Lookup("nobody")
	Must(t, err)
	uid, err := strconv.ParseUint(account.Uid, 10, 32)
	Must(t, err)
	gid, err := strconv.ParseUint(account.Gid, 10, 32)
	Must(t, err)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}
