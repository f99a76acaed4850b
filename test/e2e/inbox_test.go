package e2e

import (
	"bytes"
	"math"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestInboxDropsRepeatsInEveryCodec(t *testing.T) {
	t.Parallel()
	f := setupInbox(t)
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for i, codec := range codecs {
		producer := f.cluster.Connect(t, kgo.ProducerBatchCompression(codec))
		bed.Must(t, producer.ProduceSync(t.Context(), f.numberedRecords(i*1000, i*1000+1200)...).FirstErr())
	}
	copier := f.startInbox()
	f.assertCopied(5200)
	copier.WaitMetric("inbox_events_copied_total", bed.Is(5200))
	copier.WaitMetric("inbox_duplicates_dropped_total", bed.Is(800))
	copier.WaitMetric("inbox_lag_records", bed.Is(0))
	if code := copier.Stop(); code != 0 {
		t.Errorf("exit code %d after SIGTERM", code)
	}
}

func TestInboxKeepsAnyBytes(t *testing.T) {
	t.Parallel()
	f := setupInbox(t)
	f.kafka.SetTopic(f.topic, "max.message.bytes", "20000000")
	f.startInbox()
	binary := eventRecord(f.topic, "\x00\xff", []byte{0, 0xfe}, []byte{0xff, 0})
	binary.Headers = append(binary.Headers, kgo.RecordHeader{Key: "id", Value: []byte("later")}, kgo.RecordHeader{Key: "null"})
	longID := bed.Value[string](f.db, "SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) AS n")
	producer := f.cluster.Connect(t, kgo.ProducerBatchMaxBytes(20_000_000))
	for _, record := range []*kgo.Record{
		binary,
		eventRecord(f.topic, "null", nil, nil),
		eventRecord(f.topic, `empty "{,}\`, []byte{}, []byte{}),
		eventRecord(f.topic, longID, nil, []byte("x")),
		eventRecord(f.topic, longID, nil, []byte("x")),
		eventRecord(f.topic, "large", nil, bytes.Repeat([]byte("x"), 10<<20)),
	} {
		bed.Must(t, producer.ProduceSync(t.Context(), record).FirstErr())
	}
	f.awaitOffsetsCommitted()
	got := bed.Column[string](f.db, `SELECT concat_ws(' | ', left(event_id, 12), quote_nullable(encode(key, 'hex')),
		quote_nullable(encode(substr(payload, 1, 2), 'hex')), length(payload)) FROM inbox ORDER BY event_id`)
	want := []string{
		`\x00ff | '00fe' | 'ff00' | 2`, `c4ca4238a0b9 | NULL | '78' | 1`, `empty "{,}\ | '' | '' | 0`,
		`large | NULL | '7878' | 10485760`, `null | NULL | NULL`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := bed.Value[string](f.db, `SELECT headers::text FROM inbox WHERE key = '\x00fe'`); got != `{"id": ["\\x00ff", "later"], "null": null}` {
		t.Errorf("got the headers %s", got)
	}
}

func TestInboxReadsOnlyCommittedRecords(t *testing.T) {
	t.Parallel()
	f := setupInbox(t)
	f.startInbox()
	producer := f.cluster.Connect(t, kgo.TransactionalID(f.name))
	for i, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
		bed.Must(t, producer.BeginTransaction())
		bed.Must(t, producer.ProduceSync(t.Context(), f.numberedRecords(i*100, i*100+30)...).FirstErr())
		f.kafka.Produce(f.numberedRecords(i*100+30, i*100+40)...)
		bed.Must(t, producer.EndTransaction(t.Context(), commit))
	}
	f.db.Await("SELECT count(*) >= 100 FROM inbox")
	f.assertCopied(2*30 + 4*10)
}

func TestInboxSetsAsideARecordWithoutAnID(t *testing.T) {
	t.Parallel()
	f := setupInbox(t)
	records := f.numberedRecords(0, 30)
	records[10].Headers = nil
	records[11].Headers[0].Value = []byte{}
	f.kafka.Produce(records...)
	copier := f.startInbox()
	f.assertCopied(28)
	copier.WaitLog("ERROR", "without an event id", "inbox.id_header")
	copier.WaitMetric("inbox_rejected_records", bed.Is(2))
	got := bed.Column[string](f.db, "SELECT convert_from(payload, 'UTF8') FROM outbox_relay_inbox.rejected ORDER BY 1")
	if !slices.Equal(got, []string{"10", "11"}) {
		t.Errorf("rejected %q", got)
	}
}

func TestInboxKilledBetweenTheDatabaseAndTheOffset(t *testing.T) {
	t.Parallel()
	f := setupInbox(t)
	// The statement waits here, and commits after its client has died.
	f.db.Exec(`CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
		CREATE TRIGGER wait BEFORE INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION wait()`)
	gate := f.db.Begin()
	_, err := gate.Exec(t.Context(), "SELECT pg_advisory_xact_lock(1)")
	bed.Must(t, err)
	f.kafka.Produce(f.numberedRecords(0, 50)...)

	copier := f.startInbox()
	f.db.Await("SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'")
	copier.WaitMetric("inbox_lag_records", bed.Is(50))
	copier.Kill()
	bed.Must(t, gate.Rollback(t.Context()))
	f.db.Await("SELECT count(*) > 0 FROM inbox")
	if committed := f.committedOffsets(); committed != 0 {
		t.Fatalf("%d offsets were committed before their rows", committed)
	}
	f.startInbox()
	f.assertCopied(50)
}

func TestInboxReplicasShareAndTakeOver(t *testing.T) {
	t.Parallel()
	f := setupInbox(t)
	sent := 0
	send := func() {
		f.kafka.Produce(f.numberedRecords(max(sent-50, 0), sent+500)...)
		sent += 500
	}
	first := f.startInbox()
	send()
	second := f.startInbox()
	send()
	first.WaitMetric("inbox_assigned_partitions", func(count float64) bool { return count == 1 || count == 2 })

	send()
	first.Signal(syscall.SIGSTOP)
	send()
	second.WaitMetric("inbox_assigned_partitions", bed.Is(3))
	send()
	first.Signal(syscall.SIGCONT)
	send()
	second.WaitMetric("inbox_assigned_partitions", func(count float64) bool { return count < 3 })
	second.Stop()
	send()
	f.assertCopied(sent)
}

func TestInboxForgetsAnEventOnlyAfterTheWindow(t *testing.T) {
	t.Parallel()
	f := setupInbox(t)
	f.config["inbox.window"] = "7d"
	copier := f.startInbox()
	f.kafka.Produce(f.numberedRecords(0, 2)...)
	f.assertCopied(2)
	f.db.Exec(`SELECT outbox_relay_inbox.claim('another', 'topic', 'event-0');
		UPDATE outbox_relay_inbox.marks SET claimed_at = now() - CASE event_id WHEN 'event-0' THEN interval '169 hours' ELSE '167 hours' END`)
	copier.WaitMetric("inbox_marks_pruned_total", bed.Is(1))
	f.kafka.Produce(f.numberedRecords(0, 2)...)
	f.awaitOffsetsCommitted()
	if got := bed.Column[string](f.db, "SELECT event_id FROM inbox ORDER BY 1"); !slices.Equal(got, []string{"event-0", "event-0", "event-1"}) {
		t.Errorf("the inbox has %q", got)
	}
	if bed.Value[bool](f.db, "SELECT outbox_relay_inbox.claim('another', 'topic', 'event-0')") {
		t.Error("another consumer's mark was pruned")
	}
}

func TestInboxRidesOutOutages(t *testing.T) {
	t.Parallel()
	f := setupInbox(t)
	postgres, kafka := f.postgresLink(), f.kafkaLink()
	copier := f.startInbox()

	postgres.Cut()
	records := f.numberedRecords(0, 40)
	records[0].Timestamp = time.Now().Add(-time.Hour)
	f.kafka.Produce(records...)
	copier.WaitMetric("inbox_lag_records", bed.Is(40))
	copier.WaitMetric("inbox_oldest_uncopied_age_seconds", bed.AtLeast(3600))
	copier.Await("/readyz to fail", func() bool {
		status, _ := copier.Get("/readyz")
		return status == http.StatusServiceUnavailable
	})
	if status, _ := copier.Get("/healthz"); status != http.StatusOK {
		t.Errorf("/healthz gives %d in an outage", status)
	}
	postgres.Heal()
	f.assertCopied(40)

	kafka.Cut()
	f.kafka.Produce(f.numberedRecords(40, 80)...)
	copier.WaitMetric("inbox_lag_records", math.IsNaN)
	kafka.Heal()
	f.assertCopied(80)
	copier.WaitMetric("inbox_oldest_uncopied_age_seconds", bed.Is(0))
}

func TestInboxFollowsTopicsThatComeGrowAndGo(t *testing.T) {
	t.Parallel()
	f := setupInbox(t)
	f.topic += ".later"
	f.config["inbox.topics"] = []string{f.topic}
	copier := f.startInbox()
	copier.WaitLog("waiting for topic " + f.topic)
	copier.WaitMetric("inbox_missing_topics", bed.Is(1))

	f.kafka.CreateTopic(f.topic, 1, nil)
	f.kafka.Produce(f.numberedRecords(0, 20)...)
	f.assertCopied(20)
	_, err := f.kafka.Admin.CreatePartitions(t.Context(), 1, f.topic)
	bed.Must(t, err)
	copier.WaitMetric("inbox_assigned_partitions", bed.Is(2))

	_, err = f.kafka.Admin.DeleteTopic(t.Context(), f.topic)
	bed.Must(t, err)
	copier.WaitMetric("inbox_assigned_partitions", bed.Is(0))
	f.kafka.CreateTopic(f.topic, 1, nil)
	f.cluster.Client(t).Produce(f.numberedRecords(20, 60)...)
	f.assertCopied(60)
}

func TestInboxReportsRecordsThatKafkaDeletedFirst(t *testing.T) {
	t.Parallel()
	f := setupNarrowInbox(t)
	f.copyAndStop(0, 10)
	f.kafka.Produce(f.numberedRecords(10, 30)...)
	f.deleteRecordsBefore(0, 17)
	copier := f.startInbox()
	f.assertCopied(23)
	copier.WaitLog("ERROR", "deleted records before they were copied")
	copier.WaitMetric("inbox_offsets_expired_total", bed.Is(7))
}

func TestInboxRunsOnWhatItsPrintedSQLGrants(t *testing.T) {
	t.Parallel()
	f := setup(t)
	url := f.db.URLAs(f.db.NewRole(""))
	f.db.Exec("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	setupOnly := bed.Config{"postgres.url": url, "inbox.table": "Billing.Order"}
	f.config = f.config.With(setupOnly).With(bed.Config{"inbox.consumer": f.name, "inbox.topics": []string{f.topic}})
	f.run("inbox").AssertFails(2, "init --inbox")
	f.run("init", "--inbox").AssertFails(2, "init --inbox --print")

	sql := f.binary.MustRun(t, setupOnly, "init", "--inbox", "--print")
	f.db.Exec(sql)
	f.db.Exec(sql)
	f.run("init", "--inbox").AssertPrints(0, "already installed")
	f.db.Exec(`CREATE VIEW inbox AS TABLE "Billing"."Order"`)
	f.db.Exec("INSERT INTO outbox_relay_inbox.marks VALUES (now() - interval '1 year', $1, 'topic', 'old')", f.name)
	copier := f.startInbox()
	f.kafka.Produce(append(f.numberedRecords(0, 10), &kgo.Record{Topic: f.topic})...)
	f.assertCopied(10)
	copier.WaitMetric("inbox_marks_pruned_total", bed.Is(1))
}

func TestInboxRefusesAnotherTableOrALaterFormat(t *testing.T) {
	t.Parallel()
	f := setupInbox(t)
	f.db.Exec("CREATE TABLE mail (subject text)")
	f.binary.Run(t, f.config.With(bed.Config{"inbox.table": "mail"}), "init", "--inbox").AssertFails(2, "not an inbox table")
	f.db.Exec("CREATE OR REPLACE FUNCTION outbox_relay_inbox.format_version() RETURNS integer LANGUAGE sql RETURN 2")
	f.run("inbox").AssertFails(2, "format 2")
	if result := f.run("init", "--inbox"); result.Code == 0 || !strings.Contains(result.Stderr, "a later outbox-relay") {
		t.Errorf("init --inbox over a later format: %+v", result)
	}
}

func TestInboxAndRelayShareADatabase(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.addInbox()
	f.startInbox()
	relay := f.start()
	ids := f.insert(50, "order-1", "order-2")
	f.assertDelivered()
	relay.Kill()
	f.start()
	ids = append(ids, f.insert(50, "order-1", "order-2")...)
	f.assertDelivered()
	f.awaitOffsetsCommitted()
	slices.Sort(ids)
	if got := bed.Column[string](f.db, "SELECT event_id FROM inbox ORDER BY 1"); !slices.Equal(got, ids) {
		t.Errorf("the inbox has %d rows, which are not the %d events", len(got), len(ids))
	}
}
