package doctor

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
)

// lackingSQL lists the grants that the role lacks on the outbox table ($1) and its sequence ($2). $3 asks for DELETE.
const lackingSQL = `
SELECT format('GRANT USAGE ON SCHEMA %s', relnamespace::regnamespace) FROM pg_class WHERE oid = $1 AND NOT has_schema_privilege(relnamespace, 'USAGE')
UNION ALL
SELECT format('GRANT %s ON %s.%I', privilege, relnamespace::regnamespace, relname)
FROM pg_class JOIN (VALUES ($1::oid, 'SELECT', true), ($1, 'DELETE', $3), ($2::oid, 'SELECT', true)) needs (oid, privilege, needed) USING (oid)
WHERE needed AND NOT has_table_privilege(oid, privilege)`

// stateSQL says whether the schema outbox_relay exists, and whether the role can keep its state there, or else make it.
// $1 lists the tables with rows of each relay.
const stateSQL = `
SELECT to_regnamespace('outbox_relay') IS NOT NULL,
       coalesce((SELECT bool_and(has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, privilege))
                 FROM pg_class, unnest(CASE relname WHEN 'version' THEN '{SELECT}' WHEN 'discarded' THEN '{SELECT,INSERT}'
                                       ELSE '{SELECT,INSERT,UPDATE,DELETE}'::text[] END) privilege
                 WHERE relnamespace = to_regnamespace('outbox_relay')
                   AND (relname IN ('version', 'discarded', 'checkpoint', 'receipt') OR 'outbox_relay.' || relname = ANY ($1))),
                has_schema_privilege(to_regnamespace('outbox_relay'), 'CREATE'), has_database_privilege(current_database(), 'CREATE'))`

func (e *exam) checkPrivileges(ctx context.Context) ([]Finding, error) {
	var exists, usable bool
	var problems []Finding
	switch err := e.conn.QueryRow(ctx, stateSQL, store.RelayTables).Scan(&exists, &usable); {
	case err != nil:
		return nil, err
	case usable:
	case exists:
		problems = problem(Failed, strings.Join(store.GrantsSQL(e.server.Role), " "), "role %s may not keep its state in the schema outbox_relay", e.server.Role)
	default:
		problems = problem(Failed, "have a DBA run the SQL that `outbox-relay init --print` gives",
			"the schema outbox_relay does not exist, and role %s may not make it", e.server.Role)
	}
	if e.table == nil {
		return orPassed(problems, "role %s can keep the relay's state", e.server.Role), nil
	}
	onTable, err := e.checkTablePrivileges(ctx)
	if problems = append(problems, onTable...); err != nil {
		return problems, err
	}
	return orPassed(problems, "role %s can read the table and keep the relay's state", e.server.Role), nil
}

func (e *exam) checkTablePrivileges(ctx context.Context) (problems []Finding, _ error) {
	var sequence uint32
	if e.table.Tracked {
		sequence = e.table.Sequence
	}
	rows, _ := e.conn.Query(ctx, lackingSQL, e.table.OID, sequence, e.cfg.Outbox.Retention > 0)
	grants, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, err
	}
	role := postgres.Identifier(e.server.Role)
	if to := " TO " + role + ";"; len(grants) > 0 {
		problems = problem(Failed, strings.Join(grants, to+" ")+to, "role %s lacks privileges on %s", e.server.Role, e.table.Name)
	}
	var hidden bool
	if err = e.conn.QueryRow(ctx, "SELECT row_security_active($1::oid)", e.table.OID).Scan(&hidden); hidden {
		problems = append(problems, problem(Failed, fmt.Sprintf("ALTER ROLE %s BYPASSRLS;", role), "row security on %s applies to role %s", e.table.Name, e.server.Role)...)
	}
	return problems, err
}
