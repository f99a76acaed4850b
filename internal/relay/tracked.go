package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/monitor"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/store"
)

const (
	// caughtUpWithin is how quick a poll must be before a slot is worth making. The table drains a backlog faster.
	caughtUpWithin = time.Second
	// slotHeadStart holds polling back while a slot is made, since what is polled after its start is streamed again.
	slotHeadStart = time.Second
)

// detour says why the relay polls although it would rather stream. The zero detour is polling by choice.
type detour struct {
	reason, detail string
}

// followTracked streams while it can, and otherwise polls. The table fills whatever the stream leaves out.
func (a *attempt) followTracked(ctx context.Context) error {
	why := detour{ReasonEntering, "reading the table until a slot is ready"}
	for a.stopping.Err() == nil {
		if a.stored().LSN != 0 {
			var err error
			if why, err = a.streamTracked(ctx); err != nil || a.stopping.Err() != nil {
				return err
			}
			if err := a.save(ctx, func(row *store.Checkpoint) { row.LSN = 0 }); err != nil {
				return err
			}
		}
		if _, err := a.openReader(ctx); err != nil {
			return err
		}
		if err := (&poller{scanner: scanner{attempt: a}, why: why}).run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// streamTracked streams until the attempt stops, or there is a reason to let the slot go.
func (a *attempt) streamTracked(ctx context.Context) (detour, error) {
	if a.catchUpOnly {
		a.stop()
	}
	if why, barred := a.streamBarred(); barred || a.catchUpOnly {
		return why, nil
	}
	streaming, done := a.slotUse.begin(ctx)
	defer done()
	err := a.stream(streaming)
	row := a.stored()
	gap, isGap := errors.AsType[*Gap](err)
	switch {
	case err == nil || ctx.Err() != nil:
		return detour{}, err
	case a.slotUse.dropped.Swap(false):
		return detour{ReasonWALBudget, fmt.Sprintf("%v (%s), so it is let go until the relay has caught up", errOverBudget, a.cfg.Source.WALBudget)}, nil
	case isGap && heals(a.table, &row):
		return detour{ReasonGap, gap.What + "; the table fills the gap"}, nil
	case a.cfg.Source.Mode == config.ModeAuto && heals(a.table, &row) &&
		(errors.Is(err, replication.ErrRefused) || errors.Is(err, replication.ErrSlotInUse)):
		return detour{ReasonCannotStream, err.Error()}, nil
	default:
		return detour{}, err
	}
}

// streamBarred reports what rules out streaming for as long as the attempt lasts.
func (a *attempt) streamBarred() (detour, bool) {
	if a.cfg.Source.Mode == config.ModePoll {
		return detour{}, true
	}
	if err := replication.CheckServer(a.server); err != nil {
		return detour{ReasonCannotStream, err.Error()}, true
	}
	return detour{}, false
}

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
				return p.enter(ctx, outcome.slot)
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
		var slot newSlot
		err := p.dropSlot(ctx)
		if err == nil {
			slot, err = p.createSlot(ctx)
		}
		outcome <- slotOutcome{slot, err}
	}()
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
		if outcome := <-p.creating; outcome.err == nil {
			outcome.slot.conn.Close()
		}
	}
}

// enter scans up to the point at which the new slot begins, and stores both together.
func (p *poller) enter(ctx context.Context, slot newSlot) error {
	seen, err := p.reader.Exported(ctx, slot.exported)
	slot.conn.Close()
	if err != nil {
		return err
	}
	highSeq, err := p.awaitVisible(ctx, seen)
	if err == nil {
		_, err = p.advance(ctx, frontier{seen, highSeq})
	}
	if err != nil {
		return err
	}
	return p.save(ctx, func(row *store.Checkpoint) {
		p.storeIn(row)
		row.LSN, row.Fingerprint = slot.start, slot.fingerprint
		row.NewGeneration()
	})
}
