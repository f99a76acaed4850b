package torture

import (
	"context"
	"crypto/md5"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// judge compares the ledger with the topics and with any inbox. The writers must have stopped.
func (w *world) judge(t *testing.T) {
	w.awaitRecovery()
	ledger := w.readLedger()
	awaitArrival(ledger, w.readTopics)
	if w.profile.inbox {
		awaitArrival(ledger, w.readInbox)
	}
	// Whatever a process still holds must be out before the count.
	for _, replica := range w.replicas() {
		replica.harm(func() { replica.Stop() })
	}
	verdict(t, "Kafka", ledger, w.readTopics, w.profile.config["kafka.delivery"] != "exactly-once")
	if w.profile.inbox {
		verdict(t, "inbox", ledger, w.readInbox, false)
	}
	if _, on := w.profile.config["outbox.retention"]; on && *full {
		removed := len(ledger) - bed.Value[int](w.db, "SELECT count(*) FROM outbox")
		t.Logf("retention removed %d rows", removed)
		if removed == 0 {
			t.Error("retention never ran")
		}
	}
}

// awaitArrival gives the last events time, and leaves a loss for the verdict to report.
func awaitArrival(ledger bed.Ledger, read func(*bed.Checker)) {
	for deadline := time.Now().Add(bed.Patience); time.Now().Before(deadline); time.Sleep(time.Second) {
		checker := bed.NewChecker(ledger)
		read(checker)
		if checker.Finish().Lost == 0 {
			return
		}
	}
}

func verdict(t *testing.T, where string, ledger bed.Ledger, read func(*bed.Checker), mayRepeat bool) {
	checker := bed.NewChecker(ledger)
	read(checker)
	counts := checker.Finish()
	t.Logf("%s: %s", where, counts)
	if counts.Lost+counts.Invented+counts.Reordered > 0 || (counts.Repeated > 0 && !mayRepeat) {
		t.Errorf("%s: the promise is broken\n%s", where, strings.Join(checker.Examples, "\n"))
	}
}

func (w *world) readLedger() bed.Ledger {
	ledger := bed.Ledger{}
	w.forEachEvent(w.db, "SELECT id::text, topic, key, digest, place FROM ledger", func(event bed.Event, place int) { ledger[event] = place })
	return ledger
}

func (w *world) readTopics(checker *bed.Checker) {
	for _, topic := range w.topics {
		w.kafka.Scan(topic, func(r *kgo.Record) {
			checker.Arrive(bed.Event{ID: bed.Header(r, "id"), Topic: r.Topic, Key: string(r.Key), Digest: md5.Sum(r.Value)}, r.Partition)
		})
	}
}

func (w *world) readInbox(checker *bed.Checker) {
	const effects = "SELECT event_id, topic, convert_from(key, 'UTF8'), decode(md5(payload), 'hex'), seq FROM inbox ORDER BY seq"
	w.forEachEvent(w.inbox, effects, func(event bed.Event, _ int) { checker.Arrive(event, 0) })
}

func (w *world) forEachEvent(db *bed.DB, sql string, visit func(event bed.Event, place int)) {
	var event bed.Event
	var digest []byte
	var place int
	rows, _ := db.Pool.Query(context.Background(), sql)
	_, err := pgx.ForEachRow(rows, []any{&event.ID, &event.Topic, &event.Key, &digest, &place}, func() error {
		event.Digest = [16]byte(digest)
		visit(event, place)
		return nil
	})
	bed.Must(w.t, err)
}
