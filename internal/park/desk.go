package park

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/store"
)

// Desk is an operator's side of the parked events. It takes no lock, so it works whether or not a relay runs.
type Desk struct {
	conn  *pgx.Conn
	relay string
}

// OpenDesk fails for a relay that has never run, so that a wrong name or database is not taken for an empty lot.
func OpenDesk(ctx context.Context, cfg *config.Config) (*Desk, error) {
	conn, err := postgres.Connect(ctx, cfg.Postgres, nil)
	if err != nil {
		return nil, err
	}
	var row *store.Checkpoint
	installed, err := store.Installed(ctx, conn)
	if installed && err == nil {
		row, err = store.Load(ctx, conn, cfg.Name)
	}
	if row == nil && err == nil {
		err = fmt.Errorf("relay %s has never run in this database, so it has parked nothing: check name and postgres.url", cfg.Name)
	}
	if err != nil {
		postgres.Close(conn)
		return nil, err
	}
	return &Desk{conn, cfg.Name}, nil
}

// Close ends the connection.
func (d *Desk) Close() { postgres.Close(d.conn) }

// Summarize counts the parked events.
func (d *Desk) Summarize(ctx context.Context) (Summary, error) {
	return Summarize(ctx, d.conn, d.relay)
}

// Entry is a parked event without its content.
type Entry struct {
	Position            int64
	ID, Topic, Key      []byte
	Reason              event.Reason
	Detail              string
	PayloadBytes        int
	Committed, ParkedAt time.Time
}

const entryColumns = "position, event_id, topic, key, reason, detail, coalesce(length(value), 0), committed_at, parked_at"

// Filter picks events for a list. Zero values pick all.
type Filter struct {
	Topic  string
	Reason event.Reason
	Limit  int
}

// List returns events in the order in which they were parked.
func (d *Desk) List(ctx context.Context, filter Filter) ([]Entry, error) {
	rows, _ := d.conn.Query(ctx, `SELECT `+entryColumns+` FROM outbox_relay.parked
		WHERE relay = $1 AND $2::bytea IN ('', topic) AND $3::text IN ('', reason) ORDER BY position LIMIT nullif($4::bigint, 0)`,
		d.relay, append([]byte{}, filter.Topic...), filter.Reason, filter.Limit)
	entries, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Entry])
	return entries, store.Explain(err, "list parked events")
}

// Choice names events by id or, for one whose id is missing or shared, by position.
type Choice struct {
	IDs       []string
	Positions []int64
}

// Find returns the chosen events in order. It fails unless each id and position names exactly one.
func (d *Desk) Find(ctx context.Context, choice Choice) ([]Entry, error) {
	var spellings [][]byte
	for _, id := range choice.IDs {
		spellings = append(spellings, []byte(id), []byte(tidy(id)))
	}
	rows, _ := d.conn.Query(ctx, `SELECT `+entryColumns+` FROM outbox_relay.parked
		WHERE relay = $1 AND (event_id = ANY ($2) OR position = ANY ($3)) ORDER BY position`, d.relay, spellings, choice.Positions)
	near, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Entry])
	if err != nil {
		return nil, store.Explain(err, "find parked events")
	}
	return choice.among(near)
}

func (c Choice) among(entries []Entry) (chosen []Entry, err error) {
	byID, picked := map[string][]int64{}, map[int64]bool{}
	for _, entry := range entries {
		if picked[entry.Position] = false; entry.ID != nil {
			byID[string(entry.ID)] = append(byID[string(entry.ID)], entry.Position)
		}
	}
	for _, position := range c.Positions {
		if _, parked := picked[position]; !parked {
			return nil, fmt.Errorf("no event is parked at position %d: see `outbox-relay parked list`", position)
		}
		picked[position] = true
	}
	for _, id := range c.IDs {
		positions := byID[id]
		if positions == nil {
			positions = byID[tidy(id)]
		}
		if len(positions) == 0 {
			return nil, fmt.Errorf("no parked event has the id %q: see `outbox-relay parked list`", id)
		}
		if len(positions) > 1 {
			return nil, fmt.Errorf("%d parked events have the id %q, the first two at positions %d and %d: choose with --position",
				len(positions), id, positions[0], positions[1])
		}
		picked[positions[0]] = true
	}
	for _, entry := range entries {
		if picked[entry.Position] {
			chosen = append(chosen, entry)
		}
	}
	return chosen, nil
}

// tidy undoes what pasting does to an id, and spells a UUID as Postgres does.
func tidy(id string) string {
	id = strings.TrimSpace(id)
	var uuid pgtype.UUID
	if uuid.Scan(id) == nil {
		return uuid.String()
	}
	return id
}

// Load reads one event whole.
func (d *Desk) Load(ctx context.Context, position int64) (*Event, error) {
	events, err := Load(ctx, d.conn, d.relay, "position = $2", position)
	if err != nil {
		return nil, err
	}
	if len(events) == 0 {
		return nil, errors.New("the event has just been published or discarded")
	}
	return &events[0], nil
}

// Discard gives events up for good, and returns those that were still parked. The same statement leaves
// a record of each and asks the leader to look again, so that what waited behind them goes out.
func (d *Desk) Discard(ctx context.Context, entries []Entry, note string) ([]Entry, error) {
	positions := make([]int64, len(entries))
	for i, entry := range entries {
		positions[i] = entry.Position
	}
	rows, _ := d.conn.Query(ctx, `
		WITH gone AS (
			DELETE FROM outbox_relay.parked WHERE relay = $1 AND position = ANY ($2) RETURNING `+entryColumns+`
		), recorded AS (
			INSERT INTO outbox_relay.discarded (relay, event_id, topic, key, reason, detail, committed_at, note)
			SELECT $1, event_id, topic, key, reason, detail, committed_at, $3 FROM gone ORDER BY position
		), asked AS (
			UPDATE outbox_relay.checkpoint SET retry_asked = retry_asked + 1 WHERE name = $1
		)
		SELECT * FROM gone ORDER BY position`, d.relay, positions, note)
	gone, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Entry])
	return gone, store.Explain(err, "discard parked events")
}
