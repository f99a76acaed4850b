package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func orderKeys(count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = fmt.Sprintf("order-%d", i)
	}
	return keys
}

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
	relay.WaitMetric("mode", bed.Is(1), `mode="wal"`, `reason=""`)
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
