package relay

import (
	"context"
	"errors"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

type slotOutcome struct {
	slot newSlot
	// seen is the slot's exported snapshot.
	seen checkpoint.Snapshot
	err  error
}

// tryForSlot makes a slot in the background, as that waits for open transactions and polling must not.
func (p *poller) tryForSlot(ctx context.Context) {
	outcome := make(chan slotOutcome, 1)
	p.creating = outcome
	p.slotUse.dropped.Store(false)
	ctx, done := p.slotUse.begin(ctx)
	go func() {
		defer done()
		slot, seen, err := p.replaceSlot(ctx)
		outcome <- slotOutcome{slot, seen, err}
	}()
}

// replaceSlot lets go of the exported snapshot at once, as the poller may be waiting for Kafka.
func (a *attempt) replaceSlot(ctx context.Context) (slot newSlot, seen checkpoint.Snapshot, err error) {
	if err = a.dropSlot(ctx); err == nil {
		slot, err = a.createSlot(ctx)
	}
	if err != nil {
		return slot, seen, err
	}
	defer slot.conn.Close()
	reader, err := table.OpenReader(ctx, a.cfg, a.table)
	if err != nil {
		return slot, seen, err
	}
	defer reader.Close()
	seen, err = reader.Exported(ctx, slot.exported)
	return slot, seen, err
}

func (p *poller) tryFailed(err error) error {
	if p.cfg.Source.Mode == config.ModeWAL && isFatal(err) {
		return err
	}
	if !errors.Is(err, context.Canceled) || p.slotUse.dropped.Load() {
		p.why = detour{reasonCannotStream, err.Error()}
	}
	p.nextTry = time.Now().Add(p.tries.Next())
	return nil
}

func (p *poller) abandonTry(cancel context.CancelFunc) {
	cancel()
	if p.creating != nil {
		<-p.creating
	}
}

// enter scans up to the point at which the new slot begins, and stores both together.
func (p *poller) enter(ctx context.Context, slot newSlot, seen checkpoint.Snapshot) error {
	highSeq, err := p.awaitVisible(ctx, seen)
	if err == nil {
		_, err = p.advance(ctx, frontier{seen, highSeq})
	}
	if err != nil {
		return err
	}
	return p.saveScanned(ctx, func(row *store.Checkpoint) {
		p.storeIn(row)
		row.LSN, row.Fingerprint = slot.start, slot.fingerprint
		row.NewGeneration()
	})
}
