package bed

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
)

// Scope is the T of a whole program: Fatalf or an interrupt cleans up and ends the process.
type Scope struct {
	failed   atomic.Bool
	mu       sync.Mutex
	cleanups []func()
}

// NewScope returns a Scope, which the program must end with Exit.
func NewScope() *Scope {
	s := &Scope{}
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		<-interrupts
		signal.Stop(interrupts)
		s.Exit(1)
	}()
	return s
}

// Run calls body with a T that is cleaned up as soon as body returns.
func (s *Scope) Run(body func(T)) {
	inner := &Scope{}
	inner.Cleanup(func() {
		if inner.Failed() {
			s.failed.Store(true)
		}
	})
	s.Cleanup(inner.close)
	body(&subScope{inner, s})
	inner.close()
}

type subScope struct {
	*Scope
	outer *Scope
}

func (s *subScope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	s.outer.Exit(1)
}

// Helper does nothing.
func (s *Scope) Helper() {}

// Logf writes a line to standard error.
func (s *Scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// Errorf logs a line and marks the program as failed.
func (s *Scope) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.Logf(format, args...)
}

// Fatalf is Errorf, then Exit.
func (s *Scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	s.Exit(1)
}

// Failed reports whether Errorf was called.
func (s *Scope) Failed() bool { return s.failed.Load() }

// Cleanup registers a function for Exit, which calls the latest first.
func (s *Scope) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

// Exit cleans up and ends the process with code, or with 1 after an Errorf.
func (s *Scope) Exit(code int) {
	s.close()
	if s.Failed() {
		code = 1
	}
	os.Exit(code)
}

func (s *Scope) close() {
	s.mu.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}
