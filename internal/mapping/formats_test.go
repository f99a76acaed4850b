package mapping

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/outbox-relay/outbox-relay/internal/mapping/format"
)

func inFormat(format string, expand bool, envelope ...Field) func(*Options) {
	return func(o *Options) {
		o.KeyFormat, o.ValueFormat, o.ExpandJSON, o.Envelope = format, format, expand, envelope
	}
}

var mappings = map[string]func(*Options){
	"default":         nil,
	"json":            inFormat(FormatJSON, false),
	"json-schema":     inFormat(FormatJSONSchema, false),
	"envelope":        inFormat(FormatJSON, false, Field{Column: "at"}, Field{Column: "blob"}),
	"expanded":        inFormat(FormatJSON, true),
	"expanded-schema": inFormat(FormatJSONSchema, true),
	"cloudevents":     asCloudEvent,
	"headers": func(o *Options) {
		o.Columns.Headers, o.Columns.Timestamp, o.Headers = "meta", "at", []Header{{Column: "aggregatetype"}, {Column: "at"}}
	},
}

const typicalPayload = `{"id": "order-7", "note": "leave at the \"side\" door", "paid": true, "lines": [{"n": 1, "sku": "A-1001", "price": 10.50}, ` +
	`{"n": 12, "sku": "B-2002", "price": 3.25}], "address": {"city": "Springfield", "line": "1 Example Street"}, "coupon": null}`

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	for name, change := range mappings {
		mapper, row := bind(t, change), values{"payload": "[" + strings.Repeat(typicalPayload+",", 40) + "{}]"}.row()
		mapRows := func() {
			if _, err := mapper.Map(row); err != nil {
				t.Fatal(err)
			}
		}
		for range 3 {
			mapRows()
		}
		if allocations := testing.AllocsPerRun(20, mapRows); allocations != 0 {
			t.Errorf("%s: %v allocations a row", name, allocations)
		}
	}
}

func TestScratchSettlesAtEverySize(t *testing.T) {
	for size := initialScratch / 2; size < 2*initialScratch; size += 100 {
		mapper, row := bind(t, mappings["json"]), values{"payload": strings.Repeat("1", size)}.row()
		_, _ = mapper.Map(row)
		if allocations := testing.AllocsPerRun(5, func() { _, _ = mapper.Map(row) }); allocations != 0 {
			t.Errorf("%v allocations for a payload of %d bytes", allocations, size)
		}
	}
}

func BenchmarkMap(b *testing.B) {
	for name, change := range mappings {
		b.Run(name, func(b *testing.B) {
			mapper, row := bind(b, change), values{"payload": typicalPayload}.row()
			b.ReportAllocs()
			for b.Loop() {
				_, _ = mapper.Map(row)
			}
		})
	}
}

func expandText(t testing.TB, format, payload string) []byte {
	t.Helper()
	mapper := bind(t, func(o *Options) { inFormat(format, true)(o); o.Columns.Payload = "meta" })
	record, err := mapper.Map(values{"meta": payload}.row())
	if err != nil {
		t.Fatal(err)
	}
	return record.Value
}

func TestSchemaDescribesWhatDebeziumDrops(t *testing.T) {
	for payload, want := range map[string]string{
		`{"a":null}`:             `{"type":"bytes","optional":true,"field":"a"}`,
		`[]`:                     `{"type":"array","items":{"type":"string","optional":true},"optional":true}`,
		`[1,null,2.5]`:           `"items":{"type":"double"`,
		`[1,5000000000]`:         `"items":{"type":"int64"`,
		`[{"a":1},{"b":true}]`:   `[{"type":"int32","optional":true,"field":"a"},{"type":"boolean","optional":true,"field":"b"}]`,
		`[1,"a"]`:                `{"schema":{"type":"string","optional":true},"payload":"[1,\"a\"]"}`,
		`[{"a":1},{"a":{}}]`:     `{"schema":{"type":"string"`,
		`[18446744073709551616]`: `"payload":[18446744073709551616]`,
	} {
		if got := expandText(t, FormatJSONSchema, payload); !bytes.Contains(got, []byte(want)) {
			t.Errorf("%s gave %s, want %s in it", payload, got, want)
		}
	}
}

func TestSchemaGrowsNoFasterThanItsDocument(t *testing.T) {
	var members strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&members, `"%d":{},`, i)
	}
	for _, payload := range []string{
		`{"` + strings.Repeat("k", 50_000) + `":{` + members.String() + `"":0}}`,
		strings.Repeat(`{"key":`, 9000) + "1" + strings.Repeat("}", 9000),
		strings.Repeat("[", 50_000) + strings.Repeat("]", 50_000),
	} {
		if got := expandText(t, FormatJSONSchema, payload); len(got) > 2*len(payload) {
			t.Errorf("%d bytes became %d", len(payload), len(got))
		}
	}
}

func decodeExactly(t *testing.T, text []byte) (value any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil || !json.Valid(text) {
		t.Fatalf("%q is not JSON: %v", text, err)
	}
	return value
}

// FuzzExpansionAltersNothing checks against encoding/json that a payload comes out as the same JSON or the same string.
func FuzzExpansionAltersNothing(f *testing.F) {
	for _, seed := range []string{
		typicalPayload, `{"a":"\ud83d","b":"\ud83d\ude00 😀 \/ \u0001\\"}`, `[1e400, -0.0, "x" , {"":[]}]`, `{"a":1,"a":2}`, `{"a":`, "\x01\"é", `{}{}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, payload string) {
		if !utf8.ValidString(payload) || payload == isNull {
			return
		}
		var want any = payload
		if format.IsContainer([]byte(payload)) && json.Valid([]byte(payload)) {
			want = decodeExactly(t, []byte(payload))
		}
		if got := decodeExactly(t, expandText(t, FormatJSON, payload)); !reflect.DeepEqual(got, want) {
			t.Errorf("got %#v, want %#v", got, want)
		}
		wrapped, _ := decodeExactly(t, expandText(t, FormatJSONSchema, payload)).(map[string]any)
		if got := wrapped["payload"]; got != payload && !reflect.DeepEqual(got, want) {
			t.Errorf("with a schema, got %#v, want %#v", got, want)
		}
	})
}

func FuzzMemberHeaders(f *testing.F) {
	for _, seed := range []string{typicalPayload, `{"a\n":"\u00e9"}`, `{"a"}`, `{"a":1]`, "null", "{"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, document string) {
		if document = strings.TrimSpace(document); document == "" || document == isNull || !utf8.ValidString(document) {
			return
		}
		var want map[string]json.RawMessage
		record, err := bind(t, withMembers).Map(values{"meta": document}.row())
		if wantErr := json.Unmarshal([]byte(document), &want); (err == nil) != (wantErr == nil) {
			t.Fatalf("got %v, where encoding/json gives %v", err, wantErr)
		}
		if err == nil && len(record.Headers)-1 < len(want) {
			t.Errorf("got %s for %d members", describe(record), len(want))
		}
	})
}
