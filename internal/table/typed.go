package table

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// comparableAs names the types whose values a record shows as they are typed, with the type to compare them as.
var comparableAs = map[uint32]string{
	pgtype.UUIDOID: "uuid", pgtype.TextOID: "text", pgtype.VarcharOID: "text",
	pgtype.Int2OID: "bigint", pgtype.Int4OID: "bigint", pgtype.Int8OID: "bigint",
}

// Canonical spells a value that a person typed as Postgres prints it.
func (c Column) Canonical(typed string) (string, error) {
	switch comparableAs[c.Type] {
	case "uuid":
		var id pgtype.UUID
		if id.Scan(typed) != nil {
			return "", fmt.Errorf("%.80q is not a UUID, which column %q holds", typed, c.Name)
		}
		return id.String(), nil
	case "bigint":
		number, err := strconv.ParseInt(typed, 10, 64)
		if err != nil {
			return "", fmt.Errorf("%.80q is not an integer, which column %q holds", typed, c.Name)
		}
		return strconv.FormatInt(number, 10), nil
	default:
		return typed, nil
	}
}

// MayBeSQL is a condition that all rows meet whose records show one of the canonical values for the column.
// For some types other rows meet it too.
func (c Column) MayBeSQL(values ...string) string {
	as := comparableAs[c.Type]
	if as == "" {
		return checkpoint.Everything
	}
	literals := make([]string, len(values))
	for i, value := range values {
		literals[i] = postgres.Literal(value)
	}
	return fmt.Sprintf("%s = ANY (ARRAY[%s]::%s[])", postgres.Identifier(c.Name), strings.Join(literals, ","), as)
}
