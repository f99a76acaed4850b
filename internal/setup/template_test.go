package setup

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestDollarQuoteCannotBeEndedByItsBody(t *testing.T) {
	for _, body := range []string{"", "$sql$", "ends in $sql", "$sql$ $sql1$ $sql2$", "$"} {
		quoted := dollarQuote(body)
		tag := quoted[:strings.Index(quoted[1:], "$")+2]
		if inside, _, _ := strings.Cut(quoted[len(tag):], tag); inside != body {
			t.Errorf("%s reads as %q", quoted, inside)
		}
	}
}

func TestFitNameKeepsLongNamesApart(t *testing.T) {
	stem := "x" + strings.Repeat("é", 30)
	first, second := fitName(stem+"a", "_idx"), fitName(stem+"b", "_idx")
	if first == second || len(first) > maxIdentifier || !utf8.ValidString(first) {
		t.Errorf("got %q and %q", first, second)
	}
}
