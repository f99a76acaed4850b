package audit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/broker"
	"github.com/outbox-relay/outbox-relay/internal/reader"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/route"
)

// transactionPatience is how long an open Kafka transaction may hide the end of a partition.
const transactionPatience = 5 * time.Second

var errEnough = errors.New("enough is read")

// topic is Kafka's side of a comparison. One that does not exist has no logs.
type topic struct {
	name  string
	index int64
	logs  []log
	// oldest is the earliest time that a record of the rows can carry, or zero if that is not known.
	oldest int64

	compacted bool
	// keptSince is the time from which retention spares all records, in Unix milliseconds.
	keptSince int64
	// settingsHidden is set if the principal may not read the two above.
	settingsHidden bool
	// unreadable says why its records cannot be seen.
	unreadable error
}

// log is a partition.
type log struct {
	reader.Partition
	wanted bool
	// read is the offset up to which it was read, or zero.
	read int64
	// trimmedTo is the time of its first record if Kafka has deleted earlier ones, and otherwise zero.
	trimmedTo int64
	// blocked is set if an open transaction kept its end from being read.
	blocked bool
}

func openTopic(ctx context.Context, client *broker.Client, name string) (*topic, error) {
	t := &topic{name: name, oldest: math.MaxInt64, keptSince: math.MaxInt64}
	if route.CheckTopic(name) != nil {
		return t, nil //nolint:nilerr // no such topic can exist
	}
	partitions, err := reader.Partitions(ctx, client, name)
	switch {
	case errors.Is(err, kafka.UnknownTopicOrPartition):
		return t, nil
	case errors.Is(err, kafka.TopicAuthorizationFailed):
		t.forbid()
		return t, nil
	case err != nil:
		return nil, err
	}
	for _, p := range partitions {
		t.logs = append(t.logs, log{Partition: p})
	}
	return t, t.readSettings(ctx, client)
}

// forbid lets the comparison go on without the topic, whose events may well be parked for that very reason.
func (t *topic) forbid() {
	t.unreadable = fmt.Errorf("this Kafka login may not read topic %s: grant it Read", t.name)
}

func (t *topic) readSettings(ctx context.Context, client *broker.Client) error {
	settings, err := client.TopicConfig(ctx, t.name, "cleanup.policy", "retention.ms", "retention.bytes")
	if t.settingsHidden = errors.Is(err, kafka.TopicAuthorizationFailed); t.settingsHidden {
		return nil
	}
	t.compacted = strings.Contains(settings["cleanup.policy"], "compact")
	switch millis, _ := strconv.ParseInt(settings["retention.ms"], 10, 64); {
	case !strings.HasPrefix(settings["retention.bytes"], "-"):
	case millis < 0:
		t.keptSince = 0
	default:
		t.keptSince = time.Now().UnixMilli() - millis
	}
	return err
}

// logsOf returns the logs in which a record of that partition can be.
func (t *topic) logsOf(partition int64) []log {
	if partition < 0 || partition >= int64(len(t.logs)) {
		return t.logs
	}
	return t.logs[partition : partition+1]
}

// want marks a partition for reading, or all for -1.
func (t *topic) want(partition int64) {
	logs := t.logsOf(partition)
	for i := range logs {
		logs[i].wanted = true
	}
}

// readOn visits the committed records from the given time, or from where it last stopped, up to the present end.
func (l *log) readOn(ctx context.Context, client *broker.Client, since time.Time, visit func(*reader.Record) error) error {
	end, err := l.awaitStable(ctx, client)
	if err != nil {
		return err
	}
	start, err := reader.At(ctx, client, since, l.Partition)
	if err == nil {
		err = reader.Range(ctx, client, l.Partition, max(l.read, start[l.Partition]), end, visit)
	}
	if err != nil {
		return err
	}
	l.read = end
	// Looked at last, in case retention overtook the reading.
	return l.findTrim(ctx, client)
}

// awaitStable gives the transactions that are open time to end, since committed records may lie behind them.
func (l *log) awaitStable(ctx context.Context, client *broker.Client) (int64, error) {
	end, err := reader.End(ctx, client, l.Partition)
	for started := time.Now(); err == nil; err = retry.Sleep(ctx, settlePoll) {
		stable, err := reader.LastStable(ctx, client, l.Partition)
		if l.blocked = stable[l.Partition] < end[l.Partition]; err != nil || !l.blocked || time.Since(started) > transactionPatience {
			return stable[l.Partition], err
		}
	}
	return 0, err
}

func (l *log) findTrim(ctx context.Context, client *broker.Client) error {
	earliest, err := reader.Earliest(ctx, client, l.Partition)
	if err != nil || earliest[l.Partition] == 0 {
		return err
	}
	l.trimmedTo = math.MaxInt64
	err = reader.Range(ctx, client, l.Partition, earliest[l.Partition], l.read, func(first *reader.Record) error {
		l.trimmedTo = first.Time.UnixMilli()
		return errEnough
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}
