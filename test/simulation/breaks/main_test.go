package main

import "testing"

func TestEveryBreakStillApplies(t *testing.T) {
	for _, l := range layers {
		for _, c := range l.breaks {
			if _, err := c.apply("../../.."); err != nil {
				t.Errorf("%s/%s: %v", l.name, c.name, err)
			}
		}
	}
}
