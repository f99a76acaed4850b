package relay

import (
	"context"
	"errors"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/monitor"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/store"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

const (
	// caughtUpWithin is how quick a poll must be before a slot is worth making. The table drains a backlog faster.
	caughtUpWithin = time.Second
	// slotHeadStart holds polling back while a slot is made, since what is polled after its start is streamed again.
	slotHeadStart = time.Second
)

// poller repeats the scan, and meanwhile tries for a slot.
type poller struct {
	scanner
	why detour
	// creating delivers the outcome of the try that is under way, if one is.
	creating chan slotOutcome
	nextTry  time.Time
	tries    retry.Backoff
}

type slotOutcome struct {
	slot newSlot
	// seen is the slot's exported snapshot.
	seen checkpoint.Snapshot
	err  error
}

// run returns nil once a slot is in step, or the attempt stops.
func (p *poller) run(ctx context.Context) error {
	why, barred := p.streamBarred()
	if barred {
		p.why = why
	}
	p.tries = retry.Backoff{Min: time.Second, Max: time.Minute}
	if err := p.begin(ctx, barred); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer p.abandonTry(cancel)
	for {
		started := time.Now()
		if err := p.poll(ctx); err != nil {
			return err
		}
		wait, quick := p.cfg.Source.PollInterval-time.Since(started), time.Since(started) < caughtUpWithin
		if p.catchUpOnly {
			p.stop()
		} else if !barred && quick && p.creating == nil && started.After(p.nextTry) {
			p.tryForSlot(ctx)
			wait = max(wait, slotHeadStart)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-p.stopping.Done():
			return p.settle(ctx)
		case outcome := <-p.creating:
			p.creating = nil
			if outcome.err == nil {
				return p.enter(ctx, outcome.slot, outcome.seen)
			}
			if err := p.tryFailed(outcome.err); err != nil {
				return err
			}
		}
	}
}

// begin lets go of the old slot before anything waits for Kafka, and finishes a stored scan.
func (p *poller) begin(ctx context.Context, barred bool) error {
	err := p.whenSlotIsFree(ctx, func() error { return p.dropSlot(ctx) })
	if err != nil && (barred || !errors.Is(err, replication.ErrSlotInUse)) {
		return err
	}
	if err := p.announce(ctx, monitor.ModePoll, p.why.reason, p.why.detail); err != nil {
		return err
	}
	return p.resume(ctx)
}

func (p *poller) poll(ctx context.Context) error {
	started := time.Now()
	now, highSeq, err := p.reader.Snapshot(ctx)
	if err != nil {
		return err
	}
	found, err := p.advance(ctx, frontier{now, highSeq})
	if err == nil && !found {
		err = p.settle(ctx)
	}
	if err != nil {
		return err
	}
	p.state.SentThrough(started, currentWithin+p.cfg.Source.PollInterval)
	p.working()
	return p.announce(ctx, monitor.ModePoll, p.why.reason, p.why.detail)
}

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
		p.why = detour{ReasonCannotStream, err.Error()}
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
