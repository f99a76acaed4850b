package retention

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
)

// model is a table in memory, in index order. A row's address is its seq.
type model struct {
	rows      []row
	confirmed checkpoint.Snapshot
	seq       int64
	read      int
	// faults, if set, makes calls fail or miss a row now and then.
	faults *rand.Rand
}

var errFault = errors.New("fault")

func (m *model) faulty() bool { return m.faults != nil && m.faults.IntN(10) == 0 }

func (m *model) insert(txid, second int64) {
	m.seq++
	r := row{key{txid, m.seq}, time.Unix(second, 0), pgtype.TID{BlockNumber: uint32(m.seq)}}
	i, _ := slices.BinarySearchFunc(m.rows, r.key, row.compare)
	m.rows = slices.Insert(m.rows, i, r)
}

func (m *model) page(_ context.Context, after key, lastTxID int64, limit int) (page []row, err error) {
	if m.faulty() {
		return nil, errFault
	}
	for _, r := range m.rows {
		if r.compare(after) > 0 && r.TxID <= lastTxID && m.confirmed.Sees(r.TxID) && len(page) < limit {
			page = append(page, r)
		}
	}
	m.read += len(page)
	return page, nil
}

func (m *model) remove(_ context.Context, addresses []pgtype.TID) (bool, error) {
	if m.faulty() {
		return false, errFault
	}
	missed := m.faulty()
	if missed {
		addresses = addresses[1:]
	}
	m.rows = slices.DeleteFunc(m.rows, func(r row) bool { return slices.Contains(addresses, r.Address) })
	return !missed, nil
}

func TestSweepDeletesExactlyTheExpiredRows(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		m, s := &model{confirmed: checkpoint.Snapshot{Xmax: 10}, faults: random}, sweeper{pageRows: 4}
		const passes, cutoff = 60, 30
		young := 0
		for now := range int64(passes) {
			running := append(slices.Clone(m.confirmed.Running), m.confirmed.Xmax)
			for range random.IntN(12) {
				created := now + int64(random.NormFloat64()*15)
				m.insert(running[random.IntN(len(running))], created)
				if created >= cutoff {
					young++
				}
			}
			running = slices.DeleteFunc(running, func(int64) bool { return now == passes-1 || random.IntN(3) == 0 })
			m.confirmed = checkpoint.Snapshot{Xmax: m.confirmed.Xmax + 1, Running: running}
			_ = s.sweep(t.Context(), m, m.confirmed, time.Unix(now+cutoff-passes, 0))
		}
		m.faults = nil
		for range m.seq {
			if err := s.sweep(t.Context(), m, m.confirmed, time.Unix(cutoff, 0)); err != nil {
				t.Fatal(err)
			}
		}
		if len(m.rows) != young || slices.ContainsFunc(m.rows, func(r row) bool { return r.Created.Unix() < cutoff }) {
			t.Fatalf("seed %d: %d rows are left, want just the %d young ones", seed, len(m.rows), young)
		}
	}
}

func TestSweepReadsLittleBesidesWhatItDeletes(t *testing.T) {
	const rows, page, expiring = 5000, 20, 50
	m, s := &model{confirmed: checkpoint.Snapshot{Xmax: rows + 1}}, sweeper{pageRows: page}
	for i := range int64(rows) {
		m.insert(i+1, i)
	}
	for pass := range 50 {
		m.read = 0
		cutoff := pass * expiring
		if err := s.sweep(t.Context(), m, m.confirmed, time.Unix(int64(cutoff), 0)); err != nil {
			t.Fatal(err)
		}
		if len(m.rows) != rows-cutoff || m.read > expiring+4*page {
			t.Fatalf("pass %d read %d rows and left %d", pass, m.read, len(m.rows))
		}
	}
}

func TestSweepRemembersATrickleInFewSpans(t *testing.T) {
	const passes, page = 1000, 100
	m, s := &model{}, sweeper{pageRows: page}
	for i := range int64(passes) {
		m.insert(i+1, i)
		m.confirmed.Xmax = i + 2
		if err := s.sweep(t.Context(), m, m.confirmed, time.Unix(0, 0)); err != nil {
			t.Fatal(err)
		}
	}
	if len(s.waiting) > 2*passes/page {
		t.Errorf("it remembers %d spans", len(s.waiting))
	}
}
