package e2e

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

func TestTransactionPoolerIsRefused(t *testing.T) {
	t.Parallel()
	f := setup(t)
	pooled := f.startPgBouncer("transaction")
	f.config["postgres.url"] = pooled
	// The later starts find server sessions in the pool.
	for range 3 {
		f.run("run").AssertFails(2, "pooler in transaction mode", "session pool")
	}
	f.run("init").AssertFails(2, "pooler in transaction mode")
	// Each open transaction gets another of the pool's server sessions.
	for range 3 {
		conn, err := pgconn.Connect(t.Context(), pooled)
		bed.Must(t, err)
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
		results, err := conn.Exec(t.Context(), "BEGIN; SHOW row_security").ReadAll()
		bed.Must(t, err)
		if string(results[1].Rows[0][0]) != "on" {
			t.Fatal("the relay left its settings in a session that the application shares")
		}
	}
}

func TestSessionPoolerIsAccepted(t *testing.T) {
	t.Parallel()
	f := setup(t)
	// PgBouncer passes the stream on only from 1.23. Behind an older one, a tracked table is polled.
	f.track()
	f.config["postgres.url"] = f.startPgBouncer("session")
	leader, standby := f.start(), f.startStandbyRelay()
	f.insert(5, "order-1", "order-2")
	f.assertDelivered()
	f.logTakeover(leader.Kill, standby)
	f.assertDelivered()
}
