package table

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestFitNameKeepsLongNamesApart(t *testing.T) {
	stem := "x" + strings.Repeat("é", 30)
	first, second := FitName(stem+"a", "_idx"), FitName(stem+"b", "_idx")
	if first == second || len(first) > maxIdentifier || !utf8.ValidString(first) {
		t.Errorf("got %q and %q", first, second)
	}
}
