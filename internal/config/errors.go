package config

import (
	"fmt"
)

// RowSizeError reports a row above source.max_row_size. It stops the relay only if the row cannot be parked.
type RowSizeError struct {
	Size, Limit Size
}

func (e *RowSizeError) Error() string {
	return fmt.Sprintf("an outbox row takes %s as Postgres sends it, above the limit of %s: raise source.max_row_size", e.Size, e.Limit)
}
