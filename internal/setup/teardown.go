package setup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/report"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/store"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

const (
	// A relay that has just exited keeps its lock until Postgres notices.
	lockTries, lockPause = 10, 200 * time.Millisecond
	teardownLimit        = time.Hour
)

// Removal is what teardown removed. A name is empty where there was nothing to remove.
type Removal struct {
	Relay       string `json:"relay"`
	Slot        string `json:"slot,omitempty"`
	Publication string `json:"publication,omitempty"`
	Checkpoint  bool   `json:"checkpoint"`
	Parked      int64  `json:"parked_events"`
	Triggers    bool   `json:"triggers"`
	// OtherRelays still use the table.
	OtherRelays []string `json:"other_relays,omitempty"`
	// Overridden is the objection that --force set aside.
	Overridden string `json:"overridden,omitempty"`
}

// WriteText implements report.Report.
func (r Removal) WriteText(text *report.Text) {
	var removed []string
	note := func(done bool, what string) {
		if done {
			removed = append(removed, what)
		}
	}
	note(r.Slot != "", "slot "+r.Slot)
	note(r.Publication != "", "publication "+r.Publication)
	note(r.Checkpoint, "the checkpoint")
	note(r.Parked > 0, fmt.Sprint(r.Parked, " parked events"))
	note(r.Triggers, "the table's triggers")
	if len(removed) == 0 {
		text.Linef("Relay %s has nothing in this database to remove.", r.Relay)
		return
	}
	if r.Overridden != "" {
		text.Linef("Forced, although %s.", r.Overridden)
	}
	text.Linef("Removed relay %s: %s.", r.Relay, strings.Join(removed, ", "))
	if len(r.OtherRelays) > 0 {
		text.Linef("The table is still relayed by %s.", strings.Join(r.OtherRelays, ", "))
	}
	text.Linef("The outbox's rows and columns stay. So does the schema outbox_relay, which other relays may share.")
}

// Teardown removes a relay that is not running. Unless forced, it refuses while an event may be unsent or is parked.
func Teardown(ctx context.Context, cfg *config.Config, force bool) (removal Removal, err error) {
	session, err := store.Open(ctx, cfg)
	if err != nil {
		return removal, err
	}
	defer session.Close()
	if err := takeRelayLock(ctx, session, cfg.Name); err != nil {
		return removal, err
	}
	// The work follows the outer context: an interrupt should end it, and may as well drop the lock.
	err = session.DoWithin(ctx, teardownLimit, func(_ context.Context, conn *pgx.Conn) (err error) {
		removal, err = teardown(ctx, conn, cfg, force)
		return err
	})
	return removal, err
}

func takeRelayLock(ctx context.Context, session *store.Session, name string) error {
	for range lockTries {
		if locked, err := session.TryLock(ctx); locked || err != nil {
			return err
		}
		if err := retry.Sleep(ctx, lockPause); err != nil {
			return err
		}
	}
	return fmt.Errorf("relay %s is running: stop all its replicas first", name)
}

func teardown(ctx context.Context, conn *pgx.Conn, cfg *config.Config, force bool) (Removal, error) {
	found, err := survey(ctx, conn, cfg)
	if err != nil {
		return Removal{}, err
	}
	if found.slot.ActivePID != 0 {
		return Removal{}, fmt.Errorf("process %d is reading slot %s: stop that reader first", found.slot.ActivePID, found.slot.Name)
	}
	removal := found.removal(cfg)
	if removal.Overridden, err = found.objection(ctx, conn, cfg); err != nil && force && ctx.Err() == nil {
		removal.Overridden, err = "the check for unsent events failed: "+postgres.Message(err), nil
	}
	if err != nil {
		return Removal{}, err
	}
	if removal.Overridden != "" && !force {
		return Removal{}, errors.New(removal.Overridden + ": run the relay until `outbox-relay status` shows nothing unsent or parked, " +
			"or add --force to give those events up")
	}
	err = persist(ctx, "remove the relay", "or as a superuser", func() error {
		return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return removal.apply(ctx, tx, cfg) })
	})
	if err != nil || !found.installed {
		return removal, err
	}
	// There may be millions, so they go once the lock that holds up writers is released.
	return removal, persist(ctx, "delete the receipts", "or as a superuser", func() error { return table.DropStrayReceipts(ctx, conn) })
}

func (f footprint) removal(cfg *config.Config) Removal {
	r := Removal{Relay: cfg.Name, Checkpoint: f.row != nil, Parked: f.parked, Triggers: f.guarded && len(f.others) == 0}
	if f.slot.Exists {
		r.Slot = f.slot.Name
	}
	shares := func(other *store.Checkpoint) bool {
		return replication.SamePublication(f.fingerprint, other.Fingerprint)
	}
	if f.ownsPublication && !slices.ContainsFunc(f.others, shares) {
		r.Publication = cfg.Postgres.Publication
	}
	for _, other := range f.others {
		r.OtherRelays = append(r.OtherRelays, other.Name)
	}
	return r
}

// apply drops the slot last, since that alone cannot be rolled back.
func (r Removal) apply(ctx context.Context, tx pgx.Tx, cfg *config.Config) error {
	sql, name := "SET LOCAL lock_timeout = '3s';", postgres.Literal(r.Relay)
	if r.Checkpoint || r.Parked > 0 {
		sql += "DELETE FROM outbox_relay.parked WHERE relay = " + name + "; DELETE FROM outbox_relay.checkpoint WHERE name = " + name + ";"
	}
	if r.Publication != "" {
		sql += "DROP PUBLICATION " + postgres.Identifier(r.Publication) + ";"
	}
	if r.Triggers {
		sql += newSubject(cfg, "").block("teardown.sql")
	}
	if _, err := tx.Exec(ctx, sql); err != nil || r.Slot == "" {
		return err
	}
	return replication.DropSlot(ctx, tx, r.Slot)
}
