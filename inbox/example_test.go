package inbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/outbox-relay/outbox-relay/inbox"
)

// The second delivery of an event finds the first one's mark, and does nothing.
func ExampleInbox_Handle() {
	ctx := context.Background()
	db, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	pharmacy := inbox.Pgx(db, "pharmacy")

	event := inbox.Event{Topic: "outbox.event.admission", ID: "event-1"}
	for range 2 {
		handled, err := pharmacy.Handle(ctx, event, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO medication_reviews (patient) VALUES ($1)", "patient-1")
			return err
		})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("handled:", handled)
	}
}

// A batch shares one transaction, and so one wait for the disk.
func ExampleInbox_HandleBatch() {
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	pharmacy := inbox.SQL(db, "pharmacy")

	const topic = "outbox.event.admission"
	events := []inbox.Event{{Topic: topic, ID: "event-1"}, {Topic: topic, ID: "event-2"}, {Topic: topic, ID: "event-1"}}
	patients := []string{"patient-1", "patient-2", "patient-1"}
	handled, err := pharmacy.HandleBatch(context.Background(), events, func(ctx context.Context, tx *sql.Tx, i int) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO medication_reviews (patient) VALUES ($1)", patients[i])
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("new events:", handled)
}

// Run this from time to time, in one process or in all of them.
func ExampleInbox_Prune() {
	ctx := context.Background()
	db, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	pruned, err := inbox.Pgx(db, "pharmacy").Prune(ctx, 30*24*time.Hour)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("marks deleted:", pruned)
}

func ExampleText() {
	fmt.Println(inbox.Text("order-7"), inbox.Text("\x00\xff"))
	// Output: order-7 \x00ff
}
