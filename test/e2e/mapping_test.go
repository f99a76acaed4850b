package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/binding/spec"
	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestCloudEventsSDKReadsTheRecord(t *testing.T) {
	t.Parallel()
	record := djangoRecipe.relay(setup(t))[0]
	// The Kafka binding is the SDK's table of attributes under the prefix ce_, with the content type apart.
	versions := spec.WithPrefix("ce_")
	version := versions.Version(bed.Header(record, versions.PrefixedSpecVersionName()))
	if version == nil {
		t.Fatalf("the SDK finds no binary-mode event in %s", summarise(record))
	}
	read := event.Event{Context: version.NewContext(), DataEncoded: record.Value}
	for _, header := range record.Headers {
		if strings.HasPrefix(header.Key, versions.Prefix()) {
			bed.Must(t, version.SetAttribute(read.Context, header.Key, string(header.Value)))
		}
	}
	read.SetDataContentType(bed.Header(record, "content-type"))
	bed.Must(t, read.Validate())
	if read.ID() != firstUUID || read.Source() != "/admissions" || read.Type() != "PatientAdmitted" ||
		read.DataContentType() != "application/avro" || len(read.Extensions()) > 0 ||
		!read.Time().Equal(time.Date(2024, 1, 2, 3, 4, 5, 120e6, time.UTC)) || string(read.Data()) != "\x00\x00\x00\x00*\x02\xff" {
		t.Errorf("the SDK read:\n%s", read)
	}
}

func TestPartitionedTableWithAwkwardNames(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec(`CREATE SCHEMA "My.App"; CREATE DOMAIN blob AS bytea;
		CREATE TABLE "My.App"."Out ""box""" ("Event Id" int, "select" text, "Données" blob, "it's" text) PARTITION BY RANGE ("Event Id");
		CREATE TABLE low PARTITION OF "My.App"."Out ""box""" FOR VALUES FROM (0) TO (10);
		CREATE TABLE high ("it's" text, "Données" blob, "select" text, "Event Id" int);
		ALTER TABLE "My.App"."Out ""box""" ATTACH PARTITION high DEFAULT;
		INSERT INTO low VALUES (1, 'k', 'old', 'a')`)
	f.config = f.config.With(bed.Config{
		"outbox.table": `"My.App"."Out ""box"""`, "outbox.topic": f.topic, "source.backfill": "all",
		"outbox.columns": map[string]string{"id": "Event Id", "key": "select", "payload": "Données"},
		"outbox.headers": []map[string]string{{"name": "X-Mark", "column": "it's"}},
	})
	f.db.AwaitStreaming(f.start().Process, f.name)
	f.db.Exec(`INSERT INTO "My.App"."Out ""box""" VALUES (2, 'k', 'low', 'b'), (20, 'k', 'high', 'c')`)
	want := []string{"`k` `old` id=`1` X-Mark=`a`", "`k` `low` id=`2` X-Mark=`b`", "`k` `high` id=`20` X-Mark=`c`"}
	for i, record := range f.kafka.Await(f.topic, len(want))[:len(want)] {
		if got := summarise(record); got != want[i] {
			t.Errorf("got %s, want %s", got, want[i])
		}
	}
}

func TestUnmappableRowIsParkedWithTheReason(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec("ALTER TABLE outbox ADD headers text")
	f.config["outbox.columns.headers"] = "headers"
	relay := f.start()
	f.db.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers)
		VALUES ($1, 'private-key', 'T', '"private payload"', '{"private header'), ($1, 'private-key', 'T', '2', NULL)`, f.name)
	f.insert(2, "order-7")
	relay.WaitMetric("parked_events", bed.Is(2))
	f.assertDeliveredOnce()
	f.db.Await(`SELECT count(*) = 1 FROM outbox_relay.parked p WHERE p::text LIKE '%headers%does not hold a JSON object%'`)
	if strings.Contains(relay.Log(), "private") {
		t.Error("the log shows the row")
	}
}
