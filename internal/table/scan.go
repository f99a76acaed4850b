package table

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
)

const (
	// A fetch aims at fetchBytes, going by the rows before it, so that it holds its snapshot only briefly.
	// It asks for at most fetchGrowth times the rows of the last one, as a few small rows say little of the next.
	firstFetchRows, fetchGrowth = 128, 8
	fetchBytes                  = 32 << 20
)

// Scan yields, in seq order, the rows of a tracked table that one snapshot sees and an earlier one does not.
// The server keeps only their keys; the rows are fetched a page at a time.
type Scan struct {
	reader *Reader
	// Total counts the rows.
	Total int64
	// After is the seq of the last row that was visited.
	After int64
	// page is what is left of the keys that were fetched last.
	page page
	open bool
}

// page names rows by their transactions and their seq, in order. All rows of one transaction are in a scan, or none.
type page struct {
	txids, seqs []int64
}

// keysSQL selects every row's txid and seq, under those names.
func (t *Table) keysSQL() string {
	return "SELECT " + t.TxIDSQL() + "::bigint AS txid, " + t.SeqSQL() + "::bigint AS seq FROM " + t.SQL()
}

// betweenSQL narrows a query for keys to those that to sees and from does not. A plain OR of the two halves would defeat the index.
func betweenSQL(keys string, from, to checkpoint.Snapshot) string {
	source := "SELECT txid, seq FROM (" + keys + ") keys WHERE txid"
	sql := fmt.Sprintf("%s >= %d AND %s", source, from.Xmax, seenSQL("txid", to))
	if stragglers := to.Stragglers(from); len(stragglers) > 0 {
		sql += fmt.Sprintf(" UNION ALL %s = ANY ('{%s}'::bigint[])", source, checkpoint.JoinIDs(stragglers))
	}
	return sql
}

// Scan starts on the rows between two snapshots whose seq is above after. It fails with a gap if receipts show
// that any row between the two has gone.
func (r *Reader) Scan(ctx context.Context, from, to checkpoint.Snapshot, after int64) (*Scan, error) {
	t, sql := r.table, r.table.beginReadingSQL()+r.table.replacedSQL()+"CLOSE ALL;"
	if t.HasReceipts() {
		// The lock and the snapshot keep the partitions as this count found them until the keys are listed.
		// A hashed EXCEPT would keep a whole backlog in the server's memory.
		sql += "SET LOCAL enable_hashagg = off;" + t.removedSQL(r.relay, from, to) + ";"
	}
	// OFFSET 0 keeps the planner from walking an index on seq alone to save the sort.
	sql += fmt.Sprintf("DECLARE scan SCROLL CURSOR WITH HOLD FOR SELECT txid, seq FROM (%s OFFSET 0) keys WHERE seq > '%d' ORDER BY seq;",
		betweenSQL(t.keysSQL(), from, to), after)
	results, err := r.conn.PgConn().Exec(ctx, sql+"COMMIT; MOVE ALL IN scan; MOVE ABSOLUTE 0 IN scan").ReadAll()
	if err != nil {
		return nil, r.explain(err)
	}
	// Only the two checks give a row, and that of the name has no column.
	if i := slices.IndexFunc(results, func(result *pgconn.Result) bool { return len(result.Rows) > 0 }); i >= 0 {
		if count := results[i].Rows[0]; len(count) > 0 {
			return nil, t.removedError(count[0])
		}
		return nil, r.explain(errReplaced)
	}
	total := results[len(results)-2].CommandTag.RowsAffected()
	return &Scan{reader: r, Total: total, After: after, open: total > 0}, nil
}

// Next visits up to a page of rows, and returns how many: zero at the end. The query holds a snapshot meanwhile,
// so a visitor that cannot go on should fail. The next call then starts again at the row that it failed on.
func (s *Scan) Next(ctx context.Context, visit func(*Row) error) (int, error) {
	if len(s.page.seqs) == 0 {
		if err := s.nextPage(ctx); err != nil || len(s.page.seqs) == 0 {
			return 0, err
		}
	}
	seqs := s.page.seqs
	r, t, wanted, visited, size := s.reader, s.reader.table, min(len(seqs), s.reader.fetchRows), 0, 1
	sql := fmt.Sprintf("SELECT %s FROM %s WHERE %s = ANY ($1::bigint[]) AND %[4]s > $2::bigint AND %[4]s <= $3::bigint ORDER BY %[4]s LIMIT %[5]d",
		r.selection, t.SQL(), t.TxIDSQL(), t.SeqSQL(), wanted)
	params := [][]byte{
		[]byte("{" + checkpoint.JoinIDs(s.page.txids) + "}"), strconv.AppendInt(nil, s.After, 10), strconv.AppendInt(nil, seqs[len(seqs)-1], 10),
	}
	_, err := r.visitRows(ctx, sql, params, func(row *Row) error {
		// No row may go out ahead of one that has left, as progress would pass that for good.
		if row.Seq != seqs[visited] {
			return t.changedError()
		}
		err := visit(row)
		if err == nil {
			s.After, visited, size = row.Seq, visited+1, size+row.Values.Size()
			if row.Large != nil {
				size += row.Large.Size
			}
		}
		return err
	})
	s.page.seqs, r.fetchRows = seqs[visited:], max(min(visited*fetchBytes/size, max(visited*fetchGrowth, r.fetchRows)), 1)
	if err == nil && visited != wanted {
		err = t.changedError()
	}
	return visited, err
}

func (t *Table) changedError() error {
	return fmt.Errorf("unsent rows of %s were changed or removed during a scan", t.Name)
}

func (s *Scan) nextPage(ctx context.Context) error {
	if !s.open {
		return nil
	}
	conn := s.reader.conn.PgConn()
	result := conn.ExecParams(ctx, fmt.Sprintf("FETCH %d FROM scan", pageRows), nil, nil, nil, []int16{pgtype.BinaryFormatCode})
	next := page{txids: s.page.txids[:0]}
	for result.NextRow() {
		key := result.Values()
		next.txids = append(next.txids, int64(binary.BigEndian.Uint64(key[0])))
		next.seqs = append(next.seqs, int64(binary.BigEndian.Uint64(key[1])))
	}
	_, err := result.Close()
	if s.open = len(next.seqs) == pageRows; err == nil && !s.open && s.Total >= pageRows {
		// A large list of keys takes a temporary file, which should not wait for the next scan.
		err = conn.Exec(ctx, "CLOSE scan").Close()
	}
	if err != nil {
		return s.reader.explain(err)
	}
	slices.Sort(next.txids)
	next.txids = slices.Compact(next.txids)
	s.page = next
	return nil
}
