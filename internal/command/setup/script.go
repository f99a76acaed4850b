// Package setup prepares a database for a relay, and removes the relay from it again.
//
// Init runs a Script, whose steps are the templates in sql/: those of initScript for a new table, and those of track.go for an
// upgrade. Teardown first surveys what the relay has in the database (footprint.go).
package setup

import (
	"strings"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
)

// Script is a set-up as SQL. Each step commits by itself, and does nothing where its work is already done.
type Script []step

type step struct {
	// purpose completes "cannot ...".
	purpose, sql string
}

// String gives the script as a file for psql or a migration tool.
func (s Script) String() string {
	var sql strings.Builder
	sql.WriteString("-- The set-up for outbox-relay. Run it as the table's owner or a superuser. It can be repeated.\n")
	for _, step := range s {
		sql.WriteString("\n-- To " + step.purpose + ":\n" + step.sql + "\n")
	}
	return sql.String()
}

// initScript makes a tracked table where there is none, and all else that a relay needs to run as the role.
// A plain table stays as it is.
func initScript(cfg *config.Config, role string) Script {
	s := newSubject(cfg, role)
	return append(Script{schemaStep(), {"make the table, unless there is one", s.block("table.sql")}}, accessSteps(cfg, s)...)
}

func schemaStep() step { return step{"make the schema for the relay's state", store.SchemaSQL()} }

func accessSteps(cfg *config.Config, s subject) (steps Script) {
	if cfg.Source.Mode != config.ModePoll {
		steps = append(steps, step{"make the publication", s.block("publication")})
	}
	privileges, to := "SELECT", " TO "+postgres.Identifier(s.Role)+";"
	if cfg.Outbox.Retention > 0 {
		privileges += ", DELETE"
	}
	grants := append(store.GrantsSQL(s.Role),
		"GRANT USAGE ON SCHEMA "+s.Schema+to, "GRANT "+privileges+" ON "+s.Table+to, s.block("sequence grant"))
	return append(steps, step{"grant the relay's role what it needs", strings.Join(grants, "\n")})
}
