package bed

import (
	"io"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// Process is a child process. It is killed when its T ends or this program dies,
// and the end of its output is logged if its T has failed.
type Process struct {
	t                   T
	name                string
	cmd                 *exec.Cmd
	stdout, stderr, log output
	exited              chan struct{}
}

// Start starts cmd, which must have no Stdout or Stderr.
func Start(t T, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, name: name, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&p.stdout, &p.log), io.MultiWriter(&p.stderr, &p.log)
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	}
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the starting thread ends, so that thread must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- cmd.Start()
		_ = cmd.Wait()
		close(p.exited)
	}()
	Must(t, <-started)
	t.Cleanup(p.finish)
	return p
}

func (p *Process) finish() {
	p.Kill()
	log := p.Log()
	if _, race, found := strings.Cut(log, "WARNING: DATA RACE"); found {
		p.t.Errorf("%s has a data race:%.6000s", p.name, race)
	}
	if p.t.Failed() && log != "" {
		p.t.Logf("--- end of the output of %s (pid %d)\n%s", p.name, p.PID(), log[max(0, len(log)-6000):])
	}
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the process abruptly, even a frozen one, and waits for that.
func (p *Process) Kill() {
	p.Signal(p.cmd.SysProcAttr.Pdeathsig)
	p.Signal(syscall.SIGCONT)
	<-p.exited
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait waits for the process to end and returns its exit code, or -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("waited %s for %s to exit", Patience, p.name)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Running reports whether the process has not ended yet.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Await is Eventually, except that it fails at once if the process ends first.
func (p *Process) Await(what string, done func() bool) {
	p.t.Helper()
	Eventually(p.t, what, func() bool {
		p.t.Helper()
		running := p.Running()
		if done() {
			return true
		}
		if !running {
			p.t.Fatalf("%s ended (%s) while waiting for %s", p.name, p.cmd.ProcessState, what)
		}
		return false
	})
}

// Log returns all output so far, standard and error.
func (p *Process) Log() string { return p.log.String() }

// WaitLog waits for a line of output that contains all of parts, and returns it.
func (p *Process) WaitLog(parts ...string) (line string) {
	p.t.Helper()
	p.Await("a log line with "+strings.Join(parts, " and "), func() bool {
		for line = range strings.Lines(p.Log()) {
			if containsAll(line, parts) {
				return true
			}
		}
		return false
	})
	return line
}

func containsAll(line string, parts []string) bool {
	for _, part := range parts {
		if !strings.Contains(line, part) {
			return false
		}
	}
	return true
}

// PeakRSS returns the most memory that the running process has held, in bytes.
func (p *Process) PeakRSS() int64 {
	p.t.Helper()
	status, err := p.proc().NewStatus()
	Must(p.t, err)
	return int64(status.VmHWM)
}

// CPU returns the user and system time that the running process has used.
func (p *Process) CPU() time.Duration {
	p.t.Helper()
	stat, err := p.proc().Stat()
	Must(p.t, err)
	return time.Duration(stat.CPUTime() * float64(time.Second))
}

func (p *Process) proc() procfs.Proc {
	p.t.Helper()
	proc, err := procfs.NewProc(p.PID())
	Must(p.t, err)
	return proc
}

// output collects what a child writes while others read it.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
