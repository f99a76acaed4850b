package setup

import (
	"strings"
	"testing"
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
