package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"go/doc"
	"go/format"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/outbox-relay/outbox-relay/inbox"
	"github.com/outbox-relay/outbox-relay/test/bed"
)

const effectSQL = "INSERT INTO effects VALUES ($1)"

func inboxDatabase(t *testing.T) *bed.DB {
	t.Helper()
	db := sharedPostgres().NewDatabase(t)
	db.Exec(inbox.Schema + "; CREATE TABLE effects (n integer)")
	return db
}

func TestInboxPackage(t *testing.T) {
	t.Parallel()
	t.Run("pgx", func(t *testing.T) {
		t.Parallel()
		db := inboxDatabase(t)
		checkInboxPackage(t, db, inbox.Pgx(db.Pool, "pharmacy"), func(ctx context.Context, tx pgx.Tx, n int) error {
			_, err := tx.Exec(ctx, effectSQL, n)
			return err
		})
	})
	t.Run("sql", func(t *testing.T) {
		t.Parallel()
		db := inboxDatabase(t)
		handle := stdlib.OpenDB(*db.Pool.Config().ConnConfig)
		t.Cleanup(func() { _ = handle.Close() })
		checkInboxPackage(t, db, inbox.SQL(handle, "pharmacy"), func(ctx context.Context, tx *sql.Tx, n int) error {
			_, err := tx.ExecContext(ctx, effectSQL, n)
			return err
		})
	})
}

func checkInboxPackage[Tx any](t *testing.T, db *bed.DB, in *inbox.Inbox[Tx], effect func(context.Context, Tx, int) error) {
	t.Helper()
	ctx := t.Context()
	events := []inbox.Event{{Topic: "a", ID: "1"}, {Topic: "a", ID: `NULL "\,}`}, {Topic: "a", ID: "1"}, {Topic: "b", ID: "1"}, {Topic: "a", ID: "\x00\xff"}}

	failure := errors.New("the handler failed")
	count, err := in.HandleBatch(ctx, events, func(ctx context.Context, tx Tx, i int) error { return errors.Join(effect(ctx, tx, i), failure) })
	if count != 0 || !errors.Is(err, failure) {
		t.Fatalf("a failed batch gave %d, %v", count, err)
	}
	if _, err := in.HandleBatch(ctx, []inbox.Event{events[0], {Topic: "a"}}, effect); !errors.Is(err, inbox.ErrNoID) {
		t.Fatalf("an event without an id gave %v", err)
	}
	for _, want := range []int{4, 0} {
		if count, err := in.HandleBatch(ctx, events, effect); count != want || err != nil {
			t.Fatalf("handled %d, %v; want %d", count, err, want)
		}
	}
	for i, event := range append(events, inbox.Event{Topic: "a", ID: "2"}) {
		handled, err := in.Handle(ctx, event, func(ctx context.Context, tx Tx) error { return effect(ctx, tx, i) })
		if handled != (i == len(events)) || err != nil {
			t.Fatalf("%q: handled is %t, %v", event, handled, err)
		}
	}
	if got := bed.Column[int](db, "SELECT n FROM effects"); !slices.Equal(got, []int{0, 1, 3, 4, 5}) {
		t.Errorf("the effects are %v", got)
	}

	db.Exec("INSERT INTO outbox_relay_inbox.marks SELECT now() - interval '2 hours', 'pharmacy', 'old', n FROM generate_series(1, 10001) AS n")
	if pruned, err := in.Prune(ctx, time.Hour); pruned != 10001 || err != nil {
		t.Errorf("pruned %d, %v", pruned, err)
	}
	if _, err := in.Prune(ctx, 0); err == nil {
		t.Error("a window of zero was taken")
	}
}

func TestInboxClaimWaitsForItsRival(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"read committed", "serializable"} {
		db := inboxDatabase(t)
		db.Exec(fmt.Sprintf("ALTER DATABASE %s SET default_transaction_isolation = '%s'", db.Name, isolation))
		db.Pool.Reset()
		in := inbox.Pgx(db.Pool, "pharmacy")
		for id, end := range map[string]func(pgx.Tx, context.Context) error{"committed": pgx.Tx.Commit, "rolled back": pgx.Tx.Rollback} {
			event, rival := inbox.Event{Topic: "a", ID: id}, db.Begin()
			_, err := in.Claim(t.Context(), rival, event)
			bed.Must(t, err)
			var second sync.WaitGroup
			second.Go(func() {
				handled, err := in.Handle(t.Context(), event, func(context.Context, pgx.Tx) error { return nil })
				if handled != (id == "rolled back") || err != nil {
					t.Errorf("%s, after the rival %s: handled is %t, %v", isolation, id, handled, err)
				}
			})
			db.Await("SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'")
			bed.Must(t, end(rival, t.Context()))
			second.Wait()
		}
	}
}

func TestInboxSQLRefusesAClaimWithoutAnID(t *testing.T) {
	t.Parallel()
	db := inboxDatabase(t)
	for _, call := range []string{
		"claim('c', 't', NULL)", "claim('c', 't', '')", "claim(NULL, 't', '1')",
		"claim_batch('c', '{t,t}', '{1,NULL}')", "claim_batch('c', '{t}', '{1,2}')", "claim_batch('c', NULL, NULL)",
	} {
		if err := db.Try("SELECT outbox_relay_inbox." + call); err == nil || !strings.Contains(err.Error(), "a claim needs") {
			t.Errorf("%s gave %v", call, err)
		}
	}
}

// go test only compiles an example that needs a database, so this runs each as the program that go doc shows.
func TestInboxPackageExamplesRun(t *testing.T) {
	t.Parallel()
	files := token.NewFileSet()
	source, err := parser.ParseFile(files, filepath.Join(bed.Root(t), "inbox", "example_test.go"), nil, parser.ParseComments)
	bed.Must(t, err)
	var printed string
	for _, example := range doc.Examples(source) {
		if example.Output != "" {
			continue
		}
		db := inboxDatabase(t)
		db.Exec("CREATE TABLE medication_reviews (patient text)")
		var program strings.Builder
		bed.Must(t, format.Node(&program, files, example.Play))
		printed += goRun(t, db, program.String())
	}
	if want := "handled: true\nhandled: false\nnew events: 2\nmarks deleted: 0\n"; printed != want {
		t.Errorf("the examples print %q, want %q", printed, want)
	}
}

func TestInboxPackageDependsOnPgxAlone(t *testing.T) {
	t.Parallel()
	modules := func(pkg string) []string {
		cmd := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", pkg)
		cmd.Dir = bed.Root(t)
		return slices.Compact(slices.Sorted(strings.FieldsSeq(bed.Output(t, cmd))))
	}
	if got, want := modules("./inbox"), modules("github.com/jackc/pgx/v5"); !slices.Equal(got, want) {
		t.Errorf("the package depends on %q, and pgx on %q", got, want)
	}
}
