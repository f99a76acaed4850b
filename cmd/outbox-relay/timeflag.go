package main

import (
	"errors"
	"strings"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
)

// timeFlag is a flag that takes a time with its zone, as RFC 3339 or psql writes it, or a duration before now.
type timeFlag struct{ at *time.Time }

func (m timeFlag) Type() string { return "TIME" }

func (m timeFlag) String() string {
	if m.at.IsZero() {
		return ""
	}
	return m.at.Format(time.RFC3339)
}

func (m timeFlag) Set(text string) error {
	text = strings.TrimSpace(text)
	if ago, _ := config.ParseDuration(text); ago > 0 {
		*m.at = time.Now().Add(-ago)
		return nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z07", "2006-01-02T15:04Z07:00"} {
		if at, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			*m.at = at
			return nil
		}
	}
	return errors.New("write a time with its zone, such as 2027-01-31T09:00:00Z, or how long ago, such as 90m or 2d")
}

func checkRange(since, until time.Time) error {
	if !until.IsZero() && !since.Before(until) {
		return event.Mistakef("--since is not before --until, so no event can match: swap them")
	}
	return nil
}
