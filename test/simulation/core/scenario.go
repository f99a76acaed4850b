package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// line is one step of a history, or an expectation if it has no verb.
type line struct {
	verb   *verb
	choice int
	expect string
}

func (l line) String() string {
	switch {
	case l.verb == nil:
		return "expect " + l.expect
	case l.verb.choices == nil:
		return l.verb.name
	default:
		return l.verb.name + " " + l.verb.choices[l.choice]
	}
}

// history is all that happens in one run. It always ends as if with settle.
type history []line

func (h history) String() string {
	var text strings.Builder
	for _, l := range h {
		fmt.Fprintln(&text, l)
	}
	return text.String()
}

// parse reads a scenario file: a step or an expectation on each line, and comments after "#".
func parse(text string) (h history, err error) {
	for raw := range strings.Lines(text) {
		raw, _, _ = strings.Cut(raw, "#")
		name, rest, _ := strings.Cut(strings.Join(strings.Fields(raw), " "), " ")
		switch v := verbNamed(name); {
		case name == "":
		case name == "expect":
			h = append(h, line{expect: rest})
		case v != nil && (slices.Contains(v.choices, rest) || v.choices == nil && rest == ""):
			h = append(h, line{verb: v, choice: slices.Index(v.choices, rest)})
		default:
			return nil, fmt.Errorf("%q is no step", strings.TrimSpace(raw))
		}
	}
	return h, nil
}

// play runs the history, and returns the first promise that it breaks, if any.
func (h history) play(reach *reach) (broken violation) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			broken = cause
		default:
			panic(fmt.Sprintf("%v, in this history:\n%s", cause, h))
		}
	}()
	w := newWorld(reach)
	for _, l := range h {
		if l.verb == nil {
			w.check(l.expect)
			continue
		}
		reach.steps[l]++
		l.verb.do(w, l.choice)
	}
	w.settle()
	return ""
}

// check compares "phase scanning", "gap none", "kafka 1 2 3", "table 2 3" or "slot none" with the world.
func (w *world) check(expectation string) {
	subject, want, _ := strings.Cut(expectation, " ")
	var got string
	switch subject {
	case "phase":
		got = string(w.db.Stored().Phase)
	case "gap":
		got = string(w.db.Stored().Gap.Kind)
	case "kafka":
		got = strings.Trim(fmt.Sprint(w.kafka.topic), "[]")
	case "table":
		got = strings.Trim(fmt.Sprint(list(w.db.Kept())), "[]")
	case "slot":
		if inSlot, _ := w.db.InSlot(0); w.db.Slot.Exists {
			got = cmp.Or(strings.Trim(fmt.Sprint(list(inSlot)), "[]"), "empty")
		}
	default:
		got = "unknown"
	}
	if got = cmp.Or(got, "none"); got != want {
		violated("unexpected: %s is %s, want %s", subject, got, want)
	}
}
