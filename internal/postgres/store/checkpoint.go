package store

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// FromStart is the progress of a scan that has confirmed nothing.
const FromStart = math.MinInt64

// Checkpoint is a relay's row. The files in sql/ explain the fields; zero values stand for NULL.
type Checkpoint struct {
	Name        string
	Table       uint32
	Slot        string
	SystemID    int64
	Generation  int64
	LSN         event.LSN
	Fingerprint string
	// SlotOwned is stored before the relay makes its slot, and cleared once that is gone. Ask OwnsSlot.
	SlotOwned bool

	Snapshot checkpoint.Snapshot
	HighSeq  int64

	ScanTo       checkpoint.Snapshot
	ScanHighSeq  int64
	ScanProgress int64

	Backfill string

	// Guarded says that, when the row was read, the table's triggers were as it first found them or as TrustGuards did.
	Guarded bool
	// Layout is written by SaveLayout, and not by Save.
	Layout checkpoint.Layout

	Report
	// WaitingFor is what held the leader up when it last wrote, or empty.
	WaitingFor string
	UpdatedAt  time.Time
}

// Report is what the leader last told operators.
type Report struct {
	// Leader is its host name.
	Leader string
	// Reason is a short label for why Mode is not the one asked for, and Detail a sentence.
	Mode, Reason, Detail string
	// GapKind is the gap that it has stopped at, if any, and GapCause describes that.
	GapKind  checkpoint.GapKind
	GapCause string
	// BehindSince is the commit time of the oldest unsent event, parked ones aside, while the relay is behind.
	BehindSince time.Time
}

// NewGeneration voids the position that exactly-once delivery keeps in Kafka.
// A random number also sets the relay apart from a namesake, past or elsewhere.
func (c *Checkpoint) NewGeneration() { c.Generation = 1 + rand.Int64N(math.MaxInt64) }

// FollowsTable reports whether a snapshot, confirmed or being backfilled, says which rows of a tracked table are sent.
func (c *Checkpoint) FollowsTable() bool {
	return !c.Snapshot.IsZero() || c.LSN == 0 && !c.ScanTo.IsZero()
}

// OwnsSlot reports whether the relay made or adopted the slot of that name. A nil row owns none.
func (c *Checkpoint) OwnsSlot(name string) bool {
	return c != nil && c.Slot == name && (c.SlotOwned || c.LSN != 0)
}

// Succeeds reports whether c has taken over the slot that another row still owns. The positions come first,
// as a relay that stops at a gap writes its row too.
func (c *Checkpoint) Succeeds(other *Checkpoint) bool {
	if !c.OwnsSlot(other.Slot) || !other.OwnsSlot(other.Slot) {
		return false
	}
	if c.LSN != 0 && other.LSN != 0 && c.LSN != other.LSN {
		return c.LSN > other.LSN
	}
	return c.UpdatedAt.After(other.UpdatedAt)
}

// UnsentSince is a time that no unsent event is older than, by what the last leader stored.
func (c *Checkpoint) UnsentSince() time.Time { return cmp.Or(c.BehindSince, c.UpdatedAt) }

const selectCheckpoint = `
SELECT name, outbox_table::oid, system_id, generation, coalesce(lsn - '0/0', 0), fingerprint, snapshot::text, high_seq,
       scan_to::text, scan_high_seq, scan_progress, coalesce(backfill, ''), leader, mode, reason, detail, behind_since, updated_at, slot,
       waiting_for, slot_owned, gap_kind, gap_cause, layout, ` + guardedSQL + `
FROM outbox_relay.checkpoint`

// Load returns the relay's row, or nil if it has none.
func Load(ctx context.Context, db postgres.Querier, name string) (*Checkpoint, error) {
	rows, _ := db.Query(ctx, selectCheckpoint+" WHERE name = $1", name)
	row, err := pgx.CollectOneRow(rows, scanCheckpoint)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return row, Explain(err, "read the checkpoint")
}

// LoadAll returns the rows of all relays on a table.
func LoadAll(ctx context.Context, db postgres.Querier, table uint32) ([]*Checkpoint, error) {
	rows, _ := db.Query(ctx, selectCheckpoint+" WHERE outbox_table::oid = $1 ORDER BY name", table)
	all, err := pgx.CollectRows(rows, scanCheckpoint)
	return all, Explain(err, "read the checkpoints")
}

func scanCheckpoint(row pgx.CollectableRow) (*Checkpoint, error) {
	var c Checkpoint
	var snapshot, scanTo pgtype.Text
	var progress pgtype.Int8
	var behindSince pgtype.Timestamptz
	err := row.Scan(&c.Name, &c.Table, &c.SystemID, &c.Generation, &c.LSN, &c.Fingerprint, &snapshot, &c.HighSeq,
		&scanTo, &c.ScanHighSeq, &progress, &c.Backfill, &c.Leader, &c.Mode, &c.Reason, &c.Detail, &behindSince, &c.UpdatedAt, &c.Slot,
		&c.WaitingFor, &c.SlotOwned, &c.GapKind, &c.GapCause, &c.Layout, &c.Guarded)
	if err == nil && snapshot.Valid {
		c.Snapshot, err = checkpoint.ParseSnapshot(snapshot.String)
	}
	if err == nil && scanTo.Valid {
		c.ScanTo, err = checkpoint.ParseSnapshot(scanTo.String)
	}
	c.ScanProgress, c.BehindSince = FromStart, behindSince.Time
	if progress.Valid {
		c.ScanProgress = progress.Int64
	}
	return &c, err
}

// Condition is SQL that Save evaluates in the statement that writes the row.
type Condition string

// The conditions under which Save writes a row.
const (
	// Always holds in any case.
	Always Condition = "true"
	// StillGuarded holds while the stored row is Guarded, and the sequence and the columns that are read are those of its Layout.
	StillGuarded Condition = "(SELECT " + guardedSQL + " AND " + sameSequenceSQL + " AND " + sameColumnsSQL + " FROM outbox_relay.checkpoint WHERE name = $1)"
)

// FingerprintIs holds while an expression gives the fingerprint that is being saved, and no table can have been unlogged.
func FingerprintIs(expression string) Condition {
	return Condition(expression + " = $6 AND " + sameToastSQL)
}

// Save writes the row if the condition holds, and reports whether it did. A new row is Guarded.
func Save(ctx context.Context, db postgres.Querier, c *Checkpoint, condition Condition) (bool, error) {
	const columns = `outbox_table, system_id, generation, lsn, fingerprint, snapshot, high_seq, scan_to, scan_high_seq,
		scan_progress, backfill, leader, mode, reason, detail, behind_since, updated_at, slot, waiting_for, slot_owned,
		gap_kind, gap_cause`
	const values = `$2::oid, $3::bigint, $4::bigint, nullif($5::text, '0/0')::pg_lsn, $6::text, $7::text::pg_snapshot, $8::bigint,
		$9::text::pg_snapshot, $10::bigint, $11::bigint, nullif($12::text, ''), $13::text, $14::text, $15::text, $16::text,
		$17::timestamptz, now(), $18::text, $19::text, $20::boolean, $21::text, $22::text`
	tag, err := db.Exec(ctx, `INSERT INTO outbox_relay.checkpoint (name, `+columns+`, guards)
		SELECT $1::text, `+values+`, outbox_relay.guards($2::oid) WHERE `+string(condition)+`
		ON CONFLICT (name) DO UPDATE SET (`+columns+`) = (`+values+`)`,
		c.Name, c.Table, c.SystemID, c.Generation, c.LSN.String(), c.Fingerprint, snapshotText(c.Snapshot), c.HighSeq,
		snapshotText(c.ScanTo), c.ScanHighSeq, pgtype.Int8{Int64: c.ScanProgress, Valid: !c.ScanTo.IsZero() && c.ScanProgress != FromStart},
		c.Backfill, c.Leader, c.Mode, c.Reason, c.Detail, pgtype.Timestamptz{Time: c.BehindSince, Valid: !c.BehindSince.IsZero()}, c.Slot,
		c.WaitingFor, c.OwnsSlot(c.Slot), string(c.GapKind), c.GapCause)
	return tag.RowsAffected() == 1, Explain(err, "store the checkpoint")
}

func snapshotText(s checkpoint.Snapshot) pgtype.Text {
	return pgtype.Text{String: s.String(), Valid: !s.IsZero()}
}
