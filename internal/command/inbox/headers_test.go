package inbox

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

func TestHeadersLoseNothingAsJSON(t *testing.T) {
	got := headersJSON([]event.Header{
		{Name: "hop", Value: []byte("first")},
		{Name: "quote\"", Value: []byte("é\n")},
		{Name: "hop"},
		{Name: "binary", Value: []byte{0, 0xff}},
		{Name: "hop", Value: []byte{}},
	})
	if want := `{"binary":"\\x00ff","hop":["first",null,""],"quote\"":"é\n"}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got := headersJSON(nil); string(got) != "{}" {
		t.Errorf("got %s for no headers", got)
	}
}
