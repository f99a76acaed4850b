package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestOnlyCommittedInsertsAreEvents(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), context.Background()
	relay := f.start()
	f.insert(20, orderKeys(30)...)

	rolledBack := f.db.Begin()
	f.forget(f.insertIn(rolledBack, 5, "order-1")...)
	bed.Must(t, rolledBack.Rollback(ctx))

	tx := f.db.Begin()
	savepoint, err := tx.Begin(ctx)
	bed.Must(t, err)
	f.forget(f.insertIn(savepoint, 5, "order-2")...)
	bed.Must(t, savepoint.Rollback(ctx))
	f.insertIn(tx, 5, "order-2")
	_, err = tx.Exec(ctx, "DELETE FROM outbox")
	bed.Must(t, err)
	bed.Must(t, tx.Commit(ctx))

	f.insert(1, "order-3")
	f.db.Exec("UPDATE outbox SET type = 'Changed'; TRUNCATE outbox")
	f.insert(1, "order-3")
	f.awaitAcknowledged()
	f.assertDeliveredOnce()
	relay.WaitMetric("events_published_total", bed.Is(607))
	relay.WaitMetric("publish_delay_seconds_count", bed.Is(607))
	relay.WaitMetric("oldest_unsent_age_seconds", bed.Is(0))
	relay.WaitMetric("leader", bed.Is(1))
	relay.WaitMode("wal", `reason=""`)
	if log := relay.Log(); strings.Contains(log, "level=ERROR") {
		t.Errorf("a healthy relay logged an error:\n%s", log)
	}
}

func TestEachCodec(t *testing.T) {
	t.Parallel()
	f := setup(t)
	for code, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		f.config["kafka.compression"] = codec
		relay := f.start()
		f.insert(500, codec)
		f.assertDeliveredOnce()
		for _, record := range f.kafka.Read(f.topic) {
			if got := int(record.Attrs.CompressionType()); string(record.Key) == codec && (got != code || record.ProducerID < 0) {
				t.Fatalf("%s: got codec %d and producer id %d", codec, got, record.ProducerID)
			}
		}
		relay.Stop()
	}
}

func TestColumnTypesGiveTheSameBytesStreamedAndBackfilled(t *testing.T) {
	t.Parallel()
	const uuid = "6f9619ff-8b86-d011-b42d-00c04fc964ff"
	for _, c := range []struct{ columnType, literal, id, bytes string }{
		{"text", `'zoë'`, "zoë", "zoë"},
		{"jsonb", `'{"a":1}'`, `{"a": 1}`, `{"a": 1}`},
		{"json", `'{"a":1}'`, `{"a":1}`, `{"a":1}`},
		{"bytea", `'\x00ff'`, "AP8=", "\x00\xff"},
		{"blob", `'\x00ff'`, "AP8=", "\x00\xff"},
		{"uuid", "'" + uuid + "'", uuid, uuid},
		{"bigint", "-42", "-42", "-42"},
	} {
		t.Run(c.columnType, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.config["outbox.topic"], f.config["source.backfill"] = f.topic, "all"
			f.db.Exec("ALTER DATABASE " + f.db.Name + " SET bytea_output = escape")
			f.db.Exec(fmt.Sprintf("DROP TABLE outbox; CREATE DOMAIN blob AS bytea; CREATE TABLE outbox (id %[1]s, aggregateid %[1]s, payload %[1]s)", c.columnType))
			insert := fmt.Sprintf("INSERT INTO outbox VALUES (%[1]s, %[1]s, %[1]s)", c.literal)
			f.db.Exec(insert)
			f.start()
			f.db.Exec(insert)
			for _, got := range f.kafka.Await(f.topic, 2) {
				if bed.Header(got, "id") != c.id || string(got.Key) != c.bytes || string(got.Value) != c.bytes || len(got.Headers) != 1 {
					t.Errorf("got headers %q, key %q, value %q", got.Headers, got.Key, got.Value)
				}
			}
		})
	}
}

func TestNullAndEmptyStayDistinct(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["outbox.topic"], f.config["source.backfill"] = f.topic, "all"
	const insert = "INSERT INTO outbox VALUES ('null', NULL, NULL), ('empty', '', '');"
	f.db.Exec("DROP TABLE outbox; CREATE TABLE outbox (id text, aggregateid text, payload bytea);" + insert)
	f.start()
	f.db.Exec(insert)
	for _, got := range f.kafka.Await(f.topic, 4) {
		if null := bed.Header(got, "id") == "null"; (got.Key == nil) != null || (got.Value == nil) != null || len(got.Key)+len(got.Value) > 0 {
			t.Errorf("%s: got key %#v and value %#v", bed.Header(got, "id"), got.Key, got.Value)
		}
	}
}

func TestEncodings(t *testing.T) {
	t.Parallel()
	for encoding, want := range map[string]string{"LATIN1": "ÿ", "SQL_ASCII": "\xff"} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.db = f.db.Server.NewDatabase(t, "LOCALE 'C' ENCODING "+encoding)
			f.config["postgres.url"], f.config["outbox.topic"], f.config["source.backfill"] = f.db.URL(), f.topic, "all"

			f.db.Exec(`CREATE TABLE outbox (id int, aggregateid text, payload text); INSERT INTO outbox VALUES (1, E'\377', E'\377')`)
			f.start()
			f.db.Exec("INSERT INTO outbox SELECT * FROM outbox")
			for _, got := range f.kafka.Await(f.topic, 2) {
				if string(got.Key) != want || string(got.Value) != want {
					t.Errorf("got key %q and value %q, want %q", got.Key, got.Value, want)
				}
			}
		})
	}
}

func TestSchemaChangesInABacklog(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.start().Stop()
	for _, change := range []string{
		"ALTER TABLE outbox ADD extra int DEFAULT 7",
		"ALTER TABLE outbox DROP payload, ADD payload text",
		"ALTER TABLE outbox RENAME extra TO other",
		"ALTER TABLE outbox ALTER aggregateid TYPE text, DROP other",
	} {
		f.insert(3, "order-1", "order-2")
		f.db.Exec(change)
	}
	f.insert(3, "order-1", "order-2")
	f.start()
	f.assertDeliveredOnce()
}

func TestOddNamesAreQuoted(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.db.Exec(`CREATE SCHEMA "It's"; CREATE TABLE "It's"."Out box;" ("select" int, "Key""" text, payload text); INSERT INTO "It's"."Out box;" VALUES (1, 'k', 'a')`)
	f.config = f.config.With(bed.Config{
		"outbox.table": "It's.Out box;", "outbox.topic": f.topic, "outbox.columns.id": "select", "outbox.columns.key": `Key"`,
		"postgres.publication": `My "pub', \x`, "source.backfill": "all",
	})
	f.start()
	f.db.Exec(`INSERT INTO "It's"."Out box;" VALUES (2, 'k', 'b')`)
	if got := f.kafka.Await(f.topic, 2); string(got[0].Value)+string(got[1].Value) != "ab" {
		t.Errorf("got %q and %q", got[0].Value, got[1].Value)
	}
}

func TestManyTopicsAreCreated(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.config["kafka.topic_partitions"] = 2
	f.start()
	f.db.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT $1 || '.' || n % 10, 'order-1', 'Numbered', to_jsonb(n / 10) FROM generate_series(0, 199) n`, f.name)
	for i := range 10 {
		for n, got := range f.kafka.Await(fmt.Sprintf("%s.%d", f.topic, i), 20) {
			if string(got.Value) != fmt.Sprint(n) {
				t.Fatalf("record %d of %s is %s", n, got.Topic, got.Value)
			}
		}
	}
}

func TestAQuietOutboxReleasesWALAndAnIdleRelayWritesNothing(t *testing.T) {
	t.Parallel()
	server := bed.StartPostgres(t, bed.Settings{"autovacuum": "off"})
	f := setupOn(t, server, sharedKafka())
	f.db.Exec(fmt.Sprintf("CREATE PUBLICATION %s FOR ALL TABLES", f.name))
	relay := f.start()
	server.NewDatabase(t).Exec("CREATE TABLE busy AS SELECT generate_series(1, 1000)")
	f.awaitAcknowledged()
	// The relay writes at least every 5 s while anything is due.
	f.db.Await("SELECT updated_at < now() - interval '7 s' FROM outbox_relay.checkpoint")
	relay.WaitMetric("oldest_unsent_age_seconds", bed.Is(0))
}
