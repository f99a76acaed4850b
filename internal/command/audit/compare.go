// Package audit compares the outbox table with the topics: all events of a time range, or a few that are sought.
//
// Rows, records and parked events become small entries (gather.go). Sorting them by id joins them (join.go), and sorting
// the result by key shows order and compaction (judge.go). The sorting spills to a file, so memory stays flat.
package audit

import (
	"context"
	"strings"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/telemetry/report"
)

const longestName = 255

// comparison gathers the sightings of events, and judges them.
type comparison struct {
	*outbox
	kafka     *broker.Client
	topics    []*topic
	byName    map[string]*topic
	sightings *sorter
	// settled is set once the relay is known to have confirmed every row that was read.
	settled bool
	// offline is why Kafka is not asked at all.
	offline error
}

func openComparison(ctx context.Context, cfg *config.Config) (*comparison, error) {
	o, err := openOutbox(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return &comparison{outbox: o, kafka: broker.NewClient(cfg.Kafka), byName: map[string]*topic{}, sightings: newSorter(byEvent)}, nil
}

func (c *comparison) close() {
	c.sightings.close()
	c.kafka.Close()
	postgres.Close(c.conn)
}

func (c *comparison) topic(ctx context.Context, name string) (t *topic, err error) {
	// A row can give a name of any length, and one that is cut to this is still too long for a topic.
	if len(name) > longestName {
		name = strings.Clone(name[:longestName])
	}
	if t = c.byName[name]; t != nil {
		return t, nil
	}
	if c.offline != nil {
		t = &topic{name: name, unreadable: c.offline}
	} else if t, err = openTopic(ctx, c.kafka, name); err != nil {
		return nil, err
	} else if err := t.placeKeysBy(ctx, c.kafka, c.layouts[name]); err != nil {
		return nil, err
	}
	t.index = int64(len(c.topics))
	c.topics, c.byName[name] = append(c.topics, t), t
	return t, nil
}

// blind says why some of Kafka could not be read, or is nil.
func (c *comparison) blind() error {
	for _, t := range c.topics {
		if t.unreadable != nil {
			return t.unreadable
		}
	}
	return c.offline
}

// judgeAll visits every event with its verdict. Those without a row are left out unless strays is set.
// Orphans, if it is not nil, gets the records that have no row.
func (c *comparison) judgeAll(ctx context.Context, strays bool, orphans *orphans, visit func(entry) error) error {
	progress := report.StartProgress("comparing", -1)
	defer progress.Finish()
	keyed := newSorter(byKey)
	defer keyed.close()
	join := joiner{emit: func(e entry) error {
		if orphans != nil && e.source == fromKafka {
			if err := orphans.strays.add(e); err != nil {
				return err
			}
		}
		if e.source == fromTable || strays || e.source == fromKafka && (c.topics[e.topic].compacted || c.topics[e.topic].settingsHidden) {
			return keyed.add(e)
		}
		return nil
	}}
	if err := c.sightings.each(counting(ctx, progress, join.add)); err != nil {
		return err
	}
	if err := join.finish(); err != nil {
		return err
	}
	if orphans != nil {
		orphans.earliest = join.earliest
	}
	j := judge{
		topics: c.topics, ordered: c.order != "", stampedByColumn: c.cfg.Outbox.Columns.Timestamp != "",
		lead: join.lead, sentBefore: millis(c.sentBefore()),
	}
	if c.settled {
		j.sentBefore = always
	}
	return keyed.each(counting(ctx, progress, func(e entry) error {
		if j.judge(&e); e.source == fromTable || strays {
			return visit(e)
		}
		return nil
	}))
}

// conclude runs pass, which reads Kafka and judges. Only the relay can tell a plain table's waiting events from lost ones,
// so if there are any it waits for that, and runs pass again.
func (c *comparison) conclude(ctx context.Context, pass func() (waiting bool, err error)) error {
	waiting, err := pass()
	if err != nil || !waiting || c.proves() {
		return err
	}
	if c.settled, err = c.awaitSent(ctx); c.settled {
		_, err = pass()
	}
	return err
}

// counting wraps work that does no I/O which ctx could interrupt.
func counting(ctx context.Context, progress *report.Progress, visit func(entry) error) func(entry) error {
	return func(e entry) error {
		if progress.Count(); ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return visit(e)
	}
}
