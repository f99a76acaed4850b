package postgres

import (
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

// Identifier quotes a name, keeping its case.
func Identifier(name string) string { return pgx.Identifier{name}.Sanitize() }

// Table quotes a table's schema and name.
func Table(name config.TableName) string { return pgx.Identifier{name.Schema, name.Name}.Sanitize() }

// Literal quotes text for a replication command, or for SQL with standard_conforming_strings on.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// Text makes a message safe to store in a database of any encoding, by escaping all but printable ASCII.
// It leaves its own result as it is, so a stored message can be stored again.
func Text(message string) string {
	quoted := strconv.QuoteToASCII(message)
	return strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(quoted[1 : len(quoted)-1])
}
