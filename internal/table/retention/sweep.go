package retention

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
)

// key is a place in the table's index.
type key struct{ TxID, Seq int64 }

func (k key) compare(other key) int {
	return cmp.Or(cmp.Compare(k.TxID, other.TxID), cmp.Compare(k.Seq, other.Seq))
}

var lastKey = key{math.MaxInt64, math.MaxInt64}

type row struct {
	key
	Created time.Time
	Address pgtype.TID
}

// span is the part of the index above after and up to last.
type span struct {
	after, last key
	// oldest is the earliest time of creation in it, or zero if that is unknown.
	oldest time.Time
	rows   int
}

// sentRows are the rows that every relay has confirmed.
type sentRows interface {
	// page returns the first rows above a key, up to a transaction.
	page(ctx context.Context, after key, lastTxID int64, limit int) ([]row, error)
	// remove reports whether all the rows were still where page found them.
	remove(ctx context.Context, addresses []pgtype.TID) (all bool, err error)
}

// sweeper remembers where the rows are that have yet to expire, so that a pass reads little besides what it deletes.
type sweeper struct {
	pageRows int
	// Every row that confirmed sees, at or below frontier, is deleted or lies in a waiting span.
	confirmed checkpoint.Snapshot
	frontier  key
	waiting   []span
}

// sweep deletes rows created before the cutoff. Confirmed must cover the snapshot of the pass before.
// Past the expired rows it reads one page more each pass, and so in time finds any that lie behind younger ones.
func (s *sweeper) sweep(ctx context.Context, rows sentRows, confirmed checkpoint.Snapshot, cutoff time.Time) error {
	for _, txid := range confirmed.Stragglers(s.confirmed) {
		if txid < s.frontier.TxID {
			s.waiting = append(s.waiting, span{after: key{txid, math.MinInt64}, last: key{txid, math.MaxInt64}})
		}
	}
	s.confirmed = confirmed
	if err := s.revisit(ctx, rows, cutoff); err != nil {
		return err
	}
	for {
		page, expired, err := s.clear(ctx, rows, span{after: s.frontier, last: lastKey}, cutoff)
		if err != nil || len(page) == 0 {
			return err
		}
		s.frontier = page[len(page)-1].key
		if expired == 0 || len(page) < s.pageRows {
			return nil
		}
	}
}

func (s *sweeper) revisit(ctx context.Context, rows sentRows, cutoff time.Time) error {
	var due []span
	s.waiting = slices.DeleteFunc(s.waiting, func(waiting span) bool {
		if waiting.oldest.Before(cutoff) {
			due = append(due, waiting)
		}
		return waiting.oldest.Before(cutoff)
	})
	for len(due) > 0 {
		page, _, err := s.clear(ctx, rows, due[0], cutoff)
		switch {
		case err != nil:
			s.waiting = append(s.waiting, due...)
			return err
		case len(page) == s.pageRows:
			due[0].after = page[len(page)-1].key
		default:
			due = due[1:]
		}
	}
	return nil
}

// clear deletes the expired rows on a span's first page, and leaves a waiting span for the others.
func (s *sweeper) clear(ctx context.Context, rows sentRows, within span, cutoff time.Time) (page []row, expired int, err error) {
	if page, err = rows.page(ctx, within.after, within.last.TxID, s.pageRows); err != nil {
		return nil, 0, err
	}
	page = slices.DeleteFunc(page, func(r row) bool { return r.compare(within.last) > 0 })
	var addresses []pgtype.TID
	var kept []row
	for _, r := range page {
		if r.Created.Before(cutoff) {
			addresses = append(addresses, r.Address)
		} else {
			kept = append(kept, r)
		}
	}
	all := true
	if len(addresses) > 0 {
		if all, err = rows.remove(ctx, addresses); err != nil {
			return nil, 0, err
		}
	}
	if !all {
		kept = page
	}
	if len(kept) > 0 {
		s.keep(kept, within.after)
	}
	return page, len(addresses), nil
}

// keep remembers rows that were the first above a key. It tops up a span that ends there,
// so that a trickle of rows does not leave a span for each pass.
func (s *sweeper) keep(rows []row, after key) {
	oldest := slices.MinFunc(rows, func(a, b row) int { return a.Created.Compare(b.Created) }).Created
	kept := span{key{rows[0].TxID, rows[0].Seq - 1}, rows[len(rows)-1].key, oldest, len(rows)}
	if i := len(s.waiting) - 1; i >= 0 && s.waiting[i].last == after && s.waiting[i].rows+kept.rows < s.pageRows {
		before := s.waiting[i]
		kept.after, kept.rows = before.after, before.rows+kept.rows
		kept.oldest = slices.MinFunc([]time.Time{before.oldest, oldest}, time.Time.Compare)
		s.waiting = s.waiting[:i]
	}
	s.waiting = append(s.waiting, kept)
}
