package table

import (
	"context"
	"errors"
	"fmt"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// CurrentSnapshot returns the snapshot of a statement run now.
func CurrentSnapshot(ctx context.Context, db postgres.Querier) (checkpoint.Snapshot, error) {
	var text string
	if err := db.QueryRow(ctx, "SELECT pg_current_snapshot()::text").Scan(&text); err != nil {
		return checkpoint.Snapshot{}, fmt.Errorf("take a snapshot: %w", err)
	}
	return checkpoint.ParseSnapshot(text)
}

// Now returns the current snapshot, with a bound on the seq of the rows that it sees.
func (r *Reader) Now(ctx context.Context) (now checkpoint.Frontier, err error) {
	var text string
	if err := r.conn.QueryRow(ctx, "SELECT pg_current_snapshot()::text, "+r.table.HighSeqSQL()).Scan(&text, &now.HighSeq); err != nil {
		return now, r.explain(err)
	}
	now.Snapshot, err = checkpoint.ParseSnapshot(text)
	return now, err
}

// Exported returns the snapshot that a new slot has exported under the given name.
func (r *Reader) Exported(ctx context.Context, name string) (checkpoint.Snapshot, error) {
	results, err := r.conn.PgConn().Exec(ctx, beginSQL+importSQL(name)+"SELECT pg_current_snapshot(); COMMIT").ReadAll()
	if err != nil {
		return checkpoint.Snapshot{}, fmt.Errorf("read the slot's snapshot: %w", err)
	}
	return checkpoint.ParseSnapshot(string(results[len(results)-2].Rows[0][0]))
}

const beginSQL = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"

func importSQL(exported string) string {
	return "SET TRANSACTION SNAPSHOT " + postgres.Literal(exported) + ";"
}

// beginReadingSQL opens a transaction with one snapshot. It locks the table first, since one that is rewritten
// after the snapshot is taken, as by ALTER TABLE, looks empty to it.
func (t *Table) beginReadingSQL() string {
	return beginSQL + "LOCK TABLE " + t.SQL() + " IN ACCESS SHARE MODE;"
}

var errReplaced = errors.New("another table has taken its name")

// replacedSQL gives a row if the name that beginReadingSQL has locked is another table's, which says nothing of this one's rows.
func (t *Table) replacedSQL() string {
	return fmt.Sprintf("SELECT WHERE %s::regclass::oid <> %d;", postgres.Literal(t.SQL()), t.OID)
}

// beginListing opens the transaction of a listing, in the exported snapshot if there is one.
func (r *Reader) beginListing(ctx context.Context, exported string) error {
	err := r.conn.PgConn().Exec(ctx, r.table.beginReadingSQL()+"SET LOCAL enable_seqscan = on").Close()
	if err == nil && exported != "" {
		err = r.adopt(ctx, exported)
	}
	if err != nil {
		return r.explain(err)
	}
	replaced, err := r.conn.Exec(ctx, r.table.replacedSQL())
	if err == nil && replaced.RowsAffected() > 0 {
		err = errReplaced
	}
	if err != nil {
		return r.explain(err)
	}
	return nil
}

// adopt gives the transaction an exported snapshot. That is older than the lock, so it fails if the table's files have changed since.
func (r *Reader) adopt(ctx context.Context, exported string) error {
	results, err := r.conn.PgConn().Exec(ctx, importSQL(exported)+fmt.Sprintf(
		"SELECT FROM pg_class WHERE %d IN (oid, pg_partition_root(oid)) AND relfilenode <> pg_relation_filenode(oid)", r.table.OID)).ReadAll()
	if err == nil && results[len(results)-1].CommandTag.RowsAffected() > 0 {
		return errors.New("it was rewritten while the slot was made")
	}
	return err
}
