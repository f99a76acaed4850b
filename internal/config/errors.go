package config

import (
	"errors"
	"fmt"
)

// Error is a mistake in the config or the set-up, which no retry can cure. It ends the process with exit code 2.
type Error struct{ err error }

// Errorf makes an Error. The message should name the cause and the fix.
func Errorf(format string, args ...any) error { return &Error{fmt.Errorf(format, args...)} }

func (e *Error) Error() string { return e.err.Error() }
func (e *Error) Unwrap() error { return e.err }

// IsMistake reports whether err is an Error, or wraps one.
func IsMistake(err error) bool {
	_, is := errors.AsType[*Error](err)
	return is
}

// RowSizeError reports a row above source.max_row_size. It stops the relay only if the row cannot be parked.
type RowSizeError struct {
	Size, Limit Size
}

func (e *RowSizeError) Error() string {
	return fmt.Sprintf("an outbox row takes %s as Postgres sends it, above the limit of %s: raise source.max_row_size", e.Size, e.Limit)
}
