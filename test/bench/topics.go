package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

const usualPartitions = 6

// topics are one contender's own. A row goes to the prefix followed by its aggregatetype.
type topics struct {
	t          bed.T
	client     *bed.Client
	prefix     string
	names      []string
	partitions int
}

// newTopics makes topics that are deleted when the rig ends.
func (r *rig) newTopics(count, partitions int) *topics {
	ts := &topics{t: r.t, client: r.kafka.Client(r.t), prefix: bed.Name("bench") + ".", partitions: count * partitions}
	for i := range count {
		ts.names = append(ts.names, fmt.Sprint(ts.prefix, "t", i))
	}
	r.t.Cleanup(func() { _, _ = ts.client.Admin.DeleteTopics(ctx, ts.names...) })
	created, err := ts.client.Admin.CreateTopics(ctx, int32(partitions), -1, map[string]*string{"max.message.bytes": new("8388608")}, ts.names...)
	bed.Must(r.t, errors.Join(err, created.Error()))
	ts.ends()
	return ts
}

func (ts *topics) ends() (ends kadm.ListedOffsets) {
	bed.Retry(ts.t, func() (err error) {
		ends, err = ts.client.Admin.ListCommittedOffsets(ctx, ts.names...)
		return errors.Join(err, ends.Error())
	})
	return ends
}

// count sums the last stable offsets, so the markers of Kafka transactions count too.
func (ts *topics) count() (sum int) {
	ts.ends().Each(func(end kadm.ListedOffset) { sum += int(end.Offset) })
	return sum
}

// read counts the committed records by reading them.
func (ts *topics) read() (sum int) {
	for _, name := range ts.names {
		ts.client.Scan(name, func(*kgo.Record) { sum++ })
	}
	return sum
}

// specimen is the key, value and headers of the first record in the first topic's lowest partition that has any.
func (ts *topics) specimen(r *rig) string {
	partition, ends := int32(0), ts.ends()[ts.names[0]]
	for int(partition) < len(ends) && ends[partition].Offset == 0 {
		partition++
	}
	if int(partition) == len(ends) {
		return ""
	}
	consumer := r.kafka.Connect(r.t, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{ts.names[0]: {partition: kgo.NewOffset().AtStart()}}))
	waiting, cancel := context.WithTimeout(ctx, bed.Patience)
	defer cancel()
	fetches := consumer.PollRecords(waiting, 1)
	bed.Must(r.t, fetches.Err())
	record := fetches.Records()[0]
	return fmt.Sprintf("%s %s %s", record.Key, record.Headers, record.Value)
}

// pause is how long to wait between counts, so that counting takes next to nothing from the contender.
func (ts *topics) pause() time.Duration {
	return 100*time.Millisecond + time.Duration(ts.partitions)*400*time.Microsecond
}

// expect checks that the topics hold each of the events once.
func (ts *topics) expect(events int) {
	if ts.count() == events {
		return
	}
	bed.Retry(ts.t, func() error {
		read := ts.read()
		if read > events {
			ts.t.Fatalf("Kafka has %d records of %d events", read, events)
		}
		if read < events {
			return fmt.Errorf("only %d of %d events are in Kafka", read, events)
		}
		return nil
	})
}

// produce writes records with an independent client, and waits until the broker has them.
func (r *rig) produce(ts *topics, count int, record func(n int) *kgo.Record, options ...kgo.Opt) {
	client := r.kafka.Connect(r.t, append(options, kgo.DefaultProduceTopic(ts.names[0]),
		kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	promise := kgo.AbortingFirstErrPromise(client)
	for n := range count {
		client.Produce(ctx, record(n), promise.Promise())
	}
	bed.Must(r.t, promise.Err())
}

// warmBroker has the broker's JVM compile its paths for large and small requests before the first contender meets them.
func (r *rig) warmBroker() {
	value := make([]byte, usual.size)
	record := func(n int) *kgo.Record {
		return &kgo.Record{Key: fmt.Append(nil, n), Value: value, Headers: []kgo.RecordHeader{{Key: "id", Value: value[:36]}}}
	}
	within(r, func(r *rig) int {
		ts := r.newTopics(1, usualPartitions)
		r.produce(ts, r.scaled(1_000_000), record)
		r.follow(ts, func(*kgo.Record) {})
		r.produce(ts, r.scaled(10_000), record, kgo.ProducerLinger(0), kgo.MaxBufferedRecords(1))
		return ts.count()
	})
}

// follow visits each committed record that arrives from now on, until the rig ends.
func (r *rig) follow(ts *topics, visit func(*kgo.Record)) {
	consumer := r.kafka.Connect(r.t, kgo.ConsumePartitions(ts.ends().KOffsets()), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	go func() {
		for fetches := consumer.PollFetches(ctx); !fetches.IsClientClosed(); fetches = consumer.PollFetches(ctx) {
			fetches.EachRecord(visit)
		}
	}()
}
