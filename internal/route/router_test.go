package route

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

func TestDefaultPathDoesNotAllocate(t *testing.T) {
	mapping, err := Compile(DefaultOptions(), "murmur2")
	if err != nil {
		t.Fatal(err)
	}
	router, err := mapping.Bind([]event.Column{{Name: "id", Type: 2950}, {Name: "aggregatetype", Type: 25}, {Name: "aggregateid", Type: 25}, {Name: "payload", Type: 17}})
	if err != nil {
		t.Fatal(err)
	}
	row := event.Row{[]byte("1"), []byte("order"), []byte("foobar"), []byte(`\x6869`)}
	record, err := router.Route(row)
	if err != nil || record.Topic != "outbox.event.order" || string(record.Value) != "hi" || record.Placement.Value != 1357151166 {
		t.Fatalf("got %+v, %v", record, err)
	}
	if allocations := testing.AllocsPerRun(100, func() { _, _ = router.Route(row) }); allocations != 0 {
		t.Errorf("%v allocations a row", allocations)
	}
}
