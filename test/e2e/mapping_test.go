package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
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

// TestPartitionersMatchOtherProducers has the relay and another client write the same keys to one topic.
func TestPartitionersMatchOtherProducers(t *testing.T) {
	t.Parallel()
	var keys []string
	for i := range 200 {
		keys = append(keys, strings.Repeat([]string{"a", "é", "✓"}[i%3], i%13)+fmt.Sprint(i))
	}
	fromLines := func(f *fixture, producer *exec.Cmd) {
		producer.Stdin = strings.NewReader(strings.Join(keys, "\tother\n") + "\tother\n")
		bed.Output(f.t, producer)
	}
	for partitioner, produce := range map[string]func(f *fixture, topic string){
		"murmur2": func(f *fixture, topic string) {
			class := "org.apache.kafka.tools.ConsoleProducer"
			if strings.HasPrefix(os.Getenv("KAFKA_VERSION"), "3.") {
				class = "kafka.tools.ConsoleProducer"
			}
			fromLines(f, f.cluster.Tool(class,
				"--bootstrap-server", f.cluster.Addrs()[0], "--topic", topic, "--property", "parse.key=true"))
		},
		"crc32": func(f *fixture, topic string) {
			fromLines(f, exec.Command(bed.Service(f.t, "kcat"), "-P", "-b", f.cluster.Addrs()[0], "-t", topic, "-K", "\t"))
		},
		"fnv1a": func(f *fixture, topic string) { produceWithSarama(f, topic, keys) },
	} {
		t.Run(partitioner, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			topic := f.topic + ".placed"
			f.kafka.CreateTopic(topic, 7, nil)
			f.config = f.config.With(bed.Config{"kafka.partitioner": partitioner, "outbox.topic": topic})
			f.start()
			f.insert(1, keys...)
			produce(f, topic)
			partitions := map[string][]int32{}
			for _, record := range f.kafka.Await(topic, 2*len(keys)) {
				partitions[string(record.Key)] = append(partitions[string(record.Key)], record.Partition)
			}
			for _, key := range keys {
				if found := partitions[key]; len(found) != 2 || found[0] != found[1] {
					t.Errorf("key %q is in partitions %v", key, found)
				}
			}
		})
	}
}

func produceWithSarama(f *fixture, topic string, keys []string) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	producer, err := sarama.NewSyncProducer(f.cluster.Addrs(), config)
	bed.Must(f.t, err)
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for _, key := range keys {
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder("other")})
	}
	bed.Must(f.t, producer.SendMessages(messages))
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
