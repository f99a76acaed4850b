package delivery

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// history is what has happened in one episode, and what was wrong with it. It is safe for concurrent use.
type history struct {
	began time.Time
	// These are set at the end. caughtUp is how long delivery took after the last fault.
	length, caughtUp time.Duration
	events           int

	mu         sync.Mutex
	lines      []line
	violations []line
	reached    map[string]int
}

// line is formatted only if the episode fails, so its arguments must not change.
type line struct {
	at     time.Duration
	format string
	args   []any
}

func (l line) String() string {
	return fmt.Sprintf("%11.6f  %s\n", l.at.Seconds(), fmt.Sprintf(l.format, l.args...))
}

func newHistory() *history { return &history{began: time.Now(), reached: map[string]int{}} }

func (h *history) notef(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lines = append(h.lines, line{time.Since(h.began), format, args})
}

// reach counts a fault or an outcome.
func (h *history) reach(what string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reached[what]++
}

func (h *history) count(what string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.reached[what]
}

// violatef fails the episode.
func (h *history) violatef(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	violation := line{time.Since(h.began), "VIOLATION " + format, args}
	h.lines, h.violations = append(h.lines, violation), append(h.violations, violation)
}

// failure returns the first violation, the history, and the first few violations again, or nothing if there are none.
func (h *history) failure() string {
	const shown = 10
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.violations) == 0 {
		return ""
	}
	var text strings.Builder
	text.WriteString(strings.TrimLeft(h.violations[0].String(), " "))
	for _, l := range h.lines {
		text.WriteString(l.String())
	}
	fmt.Fprintf(&text, "\n%d violations, beginning with:\n", len(h.violations))
	for _, l := range h.violations[:min(shown, len(h.violations))] {
		text.WriteString(l.String())
	}
	return text.String()
}

// relayLog puts the relay's log into the history.
type relayLog struct{ *history }

func (relayLog) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (l relayLog) WithAttrs([]slog.Attr) slog.Handler             { return l }
func (l relayLog) WithGroup(string) slog.Handler                  { return l }

func (l relayLog) Handle(_ context.Context, record slog.Record) error {
	var attrs []slog.Attr
	record.Attrs(func(attr slog.Attr) bool {
		attrs = append(attrs, attr)
		return true
	})
	l.notef("log: %s %v", record.Message, attrs)
	return nil
}
