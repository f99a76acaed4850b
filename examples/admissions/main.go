// Command admissions admits a patient and, in the same transaction, writes a PatientAdmitted event to the outbox.
//
//	DATABASE_URL=postgres://localhost/admissions admissions -patient patient-1 -ward cardiology -bed 1
package main

import (
	"context"
	"flag"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
)

type admission struct {
	Patient string `json:"patient"`
	Ward    string `json:"ward"`
	Bed     int    `json:"bed"`
}

func admit(ctx context.Context, db *pgx.Conn, a admission) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		// Writing the aggregate first locks it, which puts its events in order.
		if _, err := tx.Exec(ctx, "INSERT INTO admissions (patient, ward, bed) VALUES ($1, $2, $3)", a.Patient, a.Ward, a.Bed); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
			VALUES ('admission', $1, 'PatientAdmitted', $2)`, a.Patient, a)
		return err
	})
}

func main() {
	var a admission
	flag.StringVar(&a.Patient, "patient", "patient-1", "who is admitted")
	flag.StringVar(&a.Ward, "ward", "cardiology", "to which ward")
	flag.IntVar(&a.Bed, "bed", 1, "to which bed")
	flag.Parse()
	log.SetFlags(0)

	ctx := context.Background()
	db, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	if err := admit(ctx, db, a); err != nil {
		log.Fatal(err)
	}
	_ = db.Close(ctx)
}
