package mapping

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

func TestBindOlder(t *testing.T) {
	header := func(o *Options) { o.Headers = []Header{{Column: "meta", Member: "Tenant"}} }
	for name, c := range map[string]struct {
		change       func(*Options)
		lacks        string
		missingIsNew bool
		// want is "record", "parked", or the setting that hides the key or the topic.
		want string
	}{
		"a new header":                  {header, "meta", true, "record"},
		"a header that may have a name": {header, "meta", false, "parked"},
		"a new trace context":           {func(o *Options) { o.Columns.TraceContext = "meta" }, "meta", true, "record"},
		"new headers":                   {func(o *Options) { o.Columns.Headers = "meta" }, "meta", true, "record"},
		"a header that also places":     {func(o *Options) { header(o); o.Columns.PartitionKey = "meta" }, "meta", true, "parked"},
		"the payload":                   {nil, "payload", true, "parked"},
		"the id":                        {nil, "id", true, "parked"},
		"an unsuitable type":            {func(o *Options) { o.Columns.Partition = "meta" }, "ok", true, "parked"},
		"the key":                       {nil, "aggregateid", true, "outbox.columns.key"},
		"the topic":                     {nil, "aggregatetype", true, "outbox.topic"},
	} {
		t.Run(name, func(t *testing.T) {
			mapping, err := compile(c.change)
			if err != nil {
				t.Fatal(err)
			}
			i := slices.IndexFunc(testColumns, func(column event.Column) bool { return column.Name == c.lacks })
			mapper, err := mapping.BindOlder(slices.Delete(slices.Clone(testColumns), i, i+1), c.missingIsNew)
			if missing, hidden := errors.AsType[*MissingColumnError](err); err != nil {
				if !hidden || missing.Setting != c.want {
					t.Fatalf("got %v, want %s", err, c.want)
				}
				return
			}
			record, err := mapper.Map(slices.Delete(values{}.row(), i, i+1))
			got := "record"
			if err != nil && strings.Contains(err.Error(), "older shape") {
				got = "parked"
			} else if err != nil {
				t.Fatal(err)
			}
			if got != c.want || record.Topic != "outbox.event.order" || string(record.Key) != "foobar" || (record.ID() == nil) != (c.lacks == "id") {
				t.Errorf("got %s %+v, want %s", got, record, c.want)
			}
		})
	}
}
