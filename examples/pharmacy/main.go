// Command pharmacy opens one medication review for each admission, with its own Kafka client and the inbox package.
//
//	DATABASE_URL=postgres://localhost/pharmacy KAFKA_BROKERS=localhost:9092 pharmacy
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/inbox"
)

const (
	name   = "pharmacy"
	window = 30 * 24 * time.Hour
)

func openReview(ctx context.Context, tx pgx.Tx, payload []byte) error {
	var admitted struct{ Patient, Ward string }
	if err := json.Unmarshal(payload, &admitted); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "INSERT INTO medication_reviews (patient, ward) VALUES ($1, $2)", admitted.Patient, admitted.Ward)
	return err
}

func consume(ctx context.Context, records *kafka.Reader, handled *inbox.Inbox[pgx.Tx]) error {
	var pruned time.Time
	for {
		record, err := records.FetchMessage(ctx)
		if err != nil {
			return err
		}
		event := inbox.Event{Topic: record.Topic, ID: header(record, "id")}
		fresh, err := handled.Handle(ctx, event, func(ctx context.Context, tx pgx.Tx) error { return openReview(ctx, tx, record.Value) })
		if err != nil {
			return err
		}
		if fresh {
			fmt.Printf("opened a review for %q\n", record.Key)
		} else {
			fmt.Printf("dropped a repeat for %q\n", record.Key)
		}
		// The offset comes after the database: a crash between the two only repeats the event.
		if err := records.CommitMessages(ctx, record); err != nil {
			return err
		}
		if time.Since(pruned) > time.Minute {
			if _, err := handled.Prune(ctx, window); err != nil {
				return err
			}
			pruned = time.Now()
		}
	}
}

func header(record kafka.Message, name string) string {
	for _, h := range record.Headers {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	db, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer func() { _ = db.Close(ctx) }()
	// This reader also shows aborted records and markers. With kafka.delivery: exactly-once, use one that reads committed.
	records := kafka.NewReader(kafka.ReaderConfig{
		Brokers: strings.Split(os.Getenv("KAFKA_BROKERS"), ","),
		GroupID: name,
		Topic:   "outbox.event.admission",
		MaxWait: time.Second,
	})
	defer func() { _ = records.Close() }()
	if err := consume(ctx, records, inbox.Pgx(db, name)); ctx.Err() == nil {
		return err
	}
	return nil
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
