package relay

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

const (
	// caughtUpWithin is how quick a poll must be before a slot is worth making. The table drains a backlog faster.
	caughtUpWithin = time.Second
	// slotHeadStart holds polling back while a slot is made, since what is polled after its start is streamed again.
	slotHeadStart = time.Second
	longestRest   = 10 * time.Second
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
		if !p.table.Indexed {
			// Each poll reads the whole table, which should not take all of the server's time.
			wait = max(wait, min(4*time.Since(started), longestRest))
		}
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
	if barred && event.IsMistake(p.checkSlotName(ctx)) {
		slog.Info("leaving a slot alone that the relay neither made nor adopted", "slot", p.cfg.Postgres.Slot)
	}
	if err := p.announce(ctx, telemetry.ModePoll, p.why.reason, p.why.detail); err != nil {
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
	return p.announce(ctx, telemetry.ModePoll, p.why.reason, p.why.detail)
}
