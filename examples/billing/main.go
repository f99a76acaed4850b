// Command billing opens one account for each admission. It has no Kafka client: `outbox-relay inbox` fills its inbox table.
//
//	DATABASE_URL=postgres://localhost/billing billing
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

// Deleting in the transaction that acts is what makes each row act once.
const takeSQL = `
WITH taken AS (
    DELETE FROM inbox
    WHERE seq IN (SELECT seq FROM inbox WHERE consumer = 'billing' ORDER BY seq LIMIT 100)
    RETURNING seq, payload
)
SELECT payload FROM taken ORDER BY seq`

func openAccount(ctx context.Context, tx pgx.Tx, payload []byte) error {
	var admitted struct{ Patient, Ward string }
	if err := json.Unmarshal(payload, &admitted); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "INSERT INTO accounts (patient, ward) VALUES ($1, $2)", admitted.Patient, admitted.Ward)
	return err
}

// work acts on the oldest rows, and returns how many there were.
func work(ctx context.Context, db *pgx.Conn) (count int, err error) {
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		// Replicas take turns, so that a key's events act in order.
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext('billing inbox'))"); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, takeSQL)
		payloads, err := pgx.CollectRows(rows, pgx.RowTo[[]byte])
		for count = 0; err == nil && count < len(payloads); count++ {
			err = openAccount(ctx, tx, payloads[count])
		}
		return err
	})
	return count, err
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	db, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer func() { _ = db.Close(ctx) }()
	for {
		switch count, err := work(ctx, db); {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case count == 0:
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
