package inbox

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
)

// PgxDB is a *pgxpool.Pool or a *pgx.Conn.
type PgxDB interface {
	Begin(ctx context.Context) (pgx.Tx, error)
}

// Pgx returns a consumer's inbox on pgx. Processes that give the same name share one inbox.
func Pgx(db PgxDB, consumer string) *Inbox[pgx.Tx] {
	return &Inbox[pgx.Tx]{consumer: consumer, db: pgxDatabase{db}}
}

type pgxDatabase struct{ db PgxDB }

func (d pgxDatabase) Transact(ctx context.Context, work func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, d.db, work)
}

func (pgxDatabase) QueryRow(ctx context.Context, tx pgx.Tx, query string, args ...any) row {
	return tx.QueryRow(ctx, query, args...)
}

// SQLDB is a *sql.DB or a *sql.Conn, with any Postgres driver.
type SQLDB interface {
	BeginTx(ctx context.Context, options *sql.TxOptions) (*sql.Tx, error)
}

// SQL returns a consumer's inbox on database/sql. Processes that give the same name share one inbox.
func SQL(db SQLDB, consumer string) *Inbox[*sql.Tx] {
	return &Inbox[*sql.Tx]{consumer: consumer, db: sqlDatabase{db}}
}

type sqlDatabase struct{ db SQLDB }

func (d sqlDatabase) Transact(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := d.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	// After a commit this does nothing.
	defer func() { _ = tx.Rollback() }()
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func (sqlDatabase) QueryRow(ctx context.Context, tx *sql.Tx, query string, args ...any) row {
	return tx.QueryRowContext(ctx, query, args...)
}
