package bed

import "os/exec"

// StartClone restarts the server, and starts another from a copy of its files, as from a snapshot of its disk.
// The clone has the same system identifier, timeline and slots.
func (p *Postgres) StartClone() *Postgres {
	p.t.Helper()
	clone := newPostgres(p.t)
	p.Stop()
	Output(p.t, exec.Command("cp", "--archive", p.Dir+"/.", clone.Dir))
	p.Start()
	clone.Start()
	return clone
}
