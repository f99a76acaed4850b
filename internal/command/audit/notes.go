package audit

import (
	"fmt"

	"github.com/outbox-relay/outbox-relay/internal/telemetry/report"
)

type notes []string

func (n *notes) addIf(applies bool, format string, args ...any) {
	if applies {
		*n = append(*n, fmt.Sprintf(format, args...))
	}
}

// caveats qualify the verdicts that were given.
func (c *comparison) caveats(counts map[Verdict]int64) []string {
	var notes notes
	notes.addIf(c.checkpoint == nil, "No relay has run under the name %s, so no event counts as lost.", c.cfg.Name)
	notes.addIf(counts[Waiting] > 0 && c.checkpoint != nil && !c.hasTableCheckpoint() && !c.caughtUp,
		"The relay is not running or is behind, and this table cannot tell waiting events from lost ones: see `outbox-relay status`.")
	notes.addIf(c.readError() != nil, "Not all of Kafka was read: %v.", c.readError())
	notes.addIf(counts[Unknown] > 0 && c.readError() == nil,
		"An event is unknown if Kafka may have removed it, but the table lacks its time or the topic's settings do not say so.")
	for _, t := range c.topics {
		notes.addIf(t.settingsHidden, "This login lacks DescribeConfigs on topic %s, so compaction cannot be told from a loss.", t.name)
		notes.addIf(len(t.logs) == 0 && t.unreadable == nil && counts[Missing] > 0, "Topic %s does not exist.", t.name)
		for _, l := range t.logs {
			notes.addIf(l.blocked, "An open Kafka transaction hides the end of %s, so events that are not before it count as waiting.", l.Partition)
		}
	}
	return notes
}

// notes say what the audit could not know.
func (a *auditor) notes() []string {
	var notes notes
	counts, order := a.report.Counts, a.order
	notes.addIf(!a.table.Tracked, "The table is plain, so rows may have been deleted from it, and those cannot be audited.")
	notes.addIf(!a.table.HasCreated(), "The table does not hold its rows' times, so all of it was compared with all of its topics.")
	notes.addIf(order == "", "The table has no seq or integer id, so order was not checked.")
	notes.addIf(counts[OutOfOrder] > 0, "Order is that of column %s, which holds only if writers lock the aggregate before they insert. "+
		"An event that was replayed after a loss is out of order too.", order)
	notes.addIf(a.report.Orphans > 0, "An orphan's transaction was lost in a failover or a restore, unless its row was deleted "+
		"or another producer wrote it. `audit --orphans` lists them all.")
	for _, t := range a.topics {
		notes.addIf(t.compacted, "Topic %s is compacted: its order was not checked, and only the loss of a key's last event shows.", t.name)
	}
	return append(notes, a.caveats(counts)...)
}

func writeNotes(text *report.Text, notes []string) {
	if len(notes) > 0 {
		text.Row()
	}
	for _, note := range notes {
		text.Linef("%s", note)
	}
}
