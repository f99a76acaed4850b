package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestInboxWaitsForASlowStatement(t *testing.T) { runEarly(t, testInboxWaitsForASlowStatement) }

func testInboxWaitsForASlowStatement(t *testing.T) {
	// The statement's transaction would delay every new slot of the shared server.
	f := setupPolling(t)
	f.addInbox()
	f.db.Exec(`CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(62); RETURN NEW; END';
		CREATE TRIGGER dawdle BEFORE INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION dawdle()`)
	f.kafka.Produce(f.numberedRecords(0, 1)...)
	copier := f.startInbox()
	f.assertCopied(1)
	copier.WaitLog("waiting for a slow statement")
}

func TestInboxGivesUpOnASilentConnection(t *testing.T) {
	t.Parallel()
	f := setupInbox(t)
	link := f.postgresLink()
	copier := f.startInbox()
	link.Freeze()
	f.kafka.Produce(f.numberedRecords(0, 10)...)
	copier.WaitLog("cannot copy")
	link.Heal()
	f.assertCopied(10)
}

func TestInboxReadsABatchThatDecompressesToMoreThanItsMemory(t *testing.T) {
	t.Parallel()
	const events, size = 270, 1 << 20
	f := setupNarrowInbox(t)
	f.binary = bed.ReleaseBinary(t)
	producer := f.cluster.Connect(t, kgo.ManualFlushing(), kgo.ProducerBatchCompression(kgo.ZstdCompression()),
		kgo.ProducerBatchMaxBytes(2*events*size), kgo.BrokerMaxWriteBytes(1<<30))
	payload := bytes.Repeat([]byte("x"), size)
	for n := range events {
		producer.Produce(t.Context(), eventRecord(f.topic, fmt.Sprint(n), nil, payload), nil)
	}
	bed.Must(t, producer.Flush(t.Context()))
	copier := f.startInbox()
	f.db.Await("SELECT count(*) = $1 FROM inbox WHERE length(payload) = $2", events, size)
	if peak := copier.PeakRSS(); peak > events*size/2 {
		t.Errorf("the inbox took %d MiB", peak>>20)
	}
}

// The broker is the test's own, since both settings reach every client.
func TestInboxCopiesFromAStrictBroker(t *testing.T) {
	t.Parallel()
	cluster := bed.StartKafka(t, bed.KafkaOptions{Steady: true, Settings: bed.Settings{"group.min.session.timeout.ms": "20000", "quota.window.num": "2"}})
	f := setupOn(t, sharedPostgres(), cluster)
	f.addInbox()
	altered, err := f.kafka.Admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("outbox-relay")}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: 50_000}},
	}})
	bed.Must(t, err)
	bed.Must(t, altered[0].Err)
	records := f.numberedRecords(0, 200)
	for _, record := range records {
		var noise strings.Builder
		for range 60 {
			noise.WriteString(rand.Text())
		}
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: "noise", Value: []byte(noise.String())})
	}
	bed.Must(t, cluster.Connect(t, kgo.ProducerBatchMaxBytes(8000)).ProduceSync(t.Context(), records...).FirstErr())
	copier := f.startInbox()
	f.assertCopied(len(records))
	copier.WaitLog("a Kafka quota slows reading")
}
