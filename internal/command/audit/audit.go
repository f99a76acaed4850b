package audit

import (
	"context"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/telemetry/report"
)

const (
	defaultRange = 24 * time.Hour
	// listed is how many events of each verdict a report names.
	listed = 20
)

// Range is the times of creation to audit, from Since up to Until. A zero Since is a day before Until, or before now.
type Range struct {
	Since, Until time.Time
}

type auditor struct {
	*comparison
	report *Report
	// notable has the events that the report may name.
	notable *sorter
	orphans orphans
}

// Lists takes the ids that a report only counts.
type Lists struct {
	// Fault gets each missing or out-of-order event, the oldest first.
	Fault func(id string) error
	// Orphan gets each event that is in Kafka and not in the table.
	Orphan func(id string) error
}

// Run audits a range.
func Run(ctx context.Context, cfg *config.Config, within Range, lists Lists) (*Report, error) {
	c, err := openComparison(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer c.close()
	a := auditor{comparison: c, notable: newSorter(byAge), orphans: orphans{comparison: c, strays: newSorter(byPlace)}}
	defer a.closeSorters()
	if within, err = a.complete(within); err != nil {
		return nil, err
	}
	if err := a.addRows(ctx, within); err != nil {
		return nil, err
	}
	if err := a.conclude(ctx, func() (bool, error) { return a.pass(ctx) }); err != nil {
		return nil, err
	}
	if err := a.listOrphans(ctx, within, lists.Orphan); err != nil {
		return nil, err
	}
	a.report.Table, a.report.Since, a.report.Until = c.table.Name.String(), within.Since, within.Until
	a.report.Notes, a.report.blind = a.notes(), a.blind()
	return a.report, a.list(lists.Fault)
}

func (a *auditor) closeSorters() {
	a.notable.close()
	a.orphans.strays.close()
}

func (a *auditor) listOrphans(ctx context.Context, within Range, onOrphan func(id string) error) error {
	return a.orphans.each(ctx, within, func(e entry) error {
		if a.report.Orphans++; a.report.Orphans <= listed {
			a.report.OrphanExamples = append(a.report.OrphanExamples, a.describeEvent(e))
		}
		return onOrphan(e.id)
	})
}

func (a *auditor) complete(within Range) (Range, error) {
	switch timed := a.table.HasCreated(); {
	case !timed && within != Range{}:
		return within, event.Mistakef("table %s does not hold its rows' times: leave out --since and --until, or set outbox.columns.created_at", a.table.Name)
	case !timed, !within.Since.IsZero():
	case within.Until.IsZero():
		within.Since = time.Now().Add(-defaultRange)
	default:
		within.Since = within.Until.Add(-defaultRange)
	}
	return within, nil
}

func (a *auditor) addRows(ctx context.Context, within Range) error {
	progress := report.StartProgress("reading the table", -1)
	defer progress.Finish()
	err := a.readRows(ctx, a.table.CreatedInSQL(within.Since, within.Until), func(r row) error {
		progress.Count()
		return a.addRow(ctx, r)
	})
	// A key's events are in another partition if the topic had fewer once.
	for _, t := range a.topics {
		t.want(-1)
	}
	return err
}

func (a *auditor) pass(ctx context.Context) (waiting bool, err error) {
	if err := a.readWithheld(ctx, nil, nil, a.addWithheld); err != nil {
		return false, err
	}
	if err := a.addRecords(ctx, func(*entry, []byte) bool { return true }); err != nil {
		return false, err
	}
	a.closeSorters()
	a.report, a.notable, a.orphans.strays = newReport(), newSorter(byAge), newSorter(byPlace)
	err = a.judgeAll(ctx, false, &a.orphans, func(e entry) error {
		a.report.count(e)
		if e.verdict.isFault() || e.verdict == Unknown || e.copies > 1 {
			return a.notable.add(e)
		}
		return nil
	})
	return a.report.Counts[Waiting] > 0, err
}

func (a *auditor) list(onFault func(id string) error) error {
	var named [verdicts]int
	return a.notable.each(func(e entry) error {
		if named[e.verdict]++; named[e.verdict] <= listed {
			a.report.Examples = append(a.report.Examples, a.describeEvent(e))
		}
		if e.verdict.isFault() {
			return onFault(e.id)
		}
		return nil
	})
}
