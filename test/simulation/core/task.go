package core

import (
	"errors"
	"slices"
)

// errWait is how a step says that it cannot be taken yet.
var errWait = errors.New("waiting")

// step is what the relay does in one go, such as one query. The world can change between any two.
type step func() error

// task stands for one of the relay's goroutines. It is a stack of the steps that are still to come.
type task []step

// next puts steps before all that the task has left.
func (t *task) next(steps ...step) {
	for _, s := range slices.Backward(steps) {
		*t = append(*t, s)
	}
}

// advance takes the next step, if there is one. A failure abandons the rest.
func (t *task) advance() error {
	if t.idle() {
		return nil
	}
	last := len(*t) - 1
	s := (*t)[last]
	*t = (*t)[:last]
	err := s()
	if errors.Is(err, errWait) {
		t.next(s)
		return nil
	}
	if err != nil {
		t.abandon()
	}
	return err
}

func (t *task) idle() bool { return len(*t) == 0 }

func (t *task) abandon() { *t = (*t)[:0] }

// waitFor is the result of a step that waits for something.
func waitFor(ready bool) error {
	if !ready {
		return errWait
	}
	return nil
}
