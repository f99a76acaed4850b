package event

import (
	"errors"
	"fmt"
)

// Mistake is an error in the config or the set-up, which no retry can cure. It ends the process with exit code 2.
type Mistake struct{ err error }

// Mistakef makes a Mistake. The message should name the cause and the fix.
func Mistakef(format string, args ...any) error { return &Mistake{fmt.Errorf(format, args...)} }

func (m *Mistake) Error() string { return m.err.Error() }
func (m *Mistake) Unwrap() error { return m.err }

// IsMistake reports whether err is a Mistake, or wraps one.
func IsMistake(err error) bool {
	_, is := errors.AsType[*Mistake](err)
	return is
}
