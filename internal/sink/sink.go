// Package sink writes records to Kafka: idempotently, in order per key, and without ever giving up on an outage.
//
// A record joins the lane of its partition (lane.go). One sender per broker takes the first batch of each lane
// (send.go) and acts on the answer (outcome.go), which moves the count of confirmed records (progress.go).
// Leaders come from refresh.go. What Kafka will not take leaves through parking.go, and later events of its key
// follow it (hold.go). When delivery is exactly-once, transaction.go wraps it all in transactions.
package sink

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/kafka/batch"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
)

// Options configure a Sink.
type Options struct {
	Client *broker.Client
	Kafka  config.Kafka
	// TopicWait is how long a topic may be missing or forbidden before its events are parked.
	TopicWait time.Duration
	Limits    *Limits
	Topics    Topics
	parker    Parker
	// Observer may be nil.
	Observer     Observer
	transactions *Transactions
	sent         event.Position
	// Leased, unless nil, reports whether the caller surely still leads. No request starts while it may not.
	Leased func() bool
	// Replicate returns once synchronous standbys have all that has committed so far. See AwaitStandby.
	Replicate func(context.Context) error
}

// Topics remembers each topic for longer than a sink lasts. Only Observe may block.
type Topics interface {
	// Observe takes fresh metadata. Once it returns, what Used says of these topics is stored.
	Observe(ctx context.Context, cluster broker.Cluster) error
	// Used returns the number of partitions among which keys are placed.
	Used(topic string) int
	// End returns an offset that Kafka has confirmed reaching, and Confirmed moves it.
	End(topic string, partition int32) int64
	Confirmed(topic string, partition int32, end int64)
	// Lost notes that the partition lacks writes which Kafka had confirmed.
	Lost(topic string, partition int32)
}

// Observer hears of what the sink does. Its methods must be quick.
type Observer interface {
	// Published counts events that Kafka confirmed, all the same delay after their commit.
	Published(events int, delay time.Duration)
	KafkaFailed()
}

// Sink buffers records and delivers them. One goroutine appends; any may ask about progress.
type Sink struct {
	options Options
	codec   batch.Codec
	// spawn starts a goroutine that Run waits for, and whose error ends the sink.
	spawn                              func(func(context.Context) error)
	refreshWake, parkWake, releaseWake wake

	// mu guards all below, and every topic and lane.
	mu sync.Mutex
	// changed is closed when anything that a waiter may care for happens. It is nil while nobody waits.
	changed chan struct{}
	// appended is the ordinal of the next record.
	appended uint64
	// buffered is the memory held by queued batches and refusals.
	buffered int
	paused   bool
	topics   map[string]*topic
	recent   *topic
	// busy holds the lanes that have a batch; stale the topics that await fresh metadata.
	busy    map[*lane]struct{}
	stale   map[*topic]struct{}
	senders map[string]wake
	// producer is the newest identity, or nil if one must be fetched.
	producer *batch.Producer
	// requestLimit and recordLimit are the latest of Limits.sizes.
	requestLimit, recordLimit int
	// topicAppeared is when a topic that was missing last turned up, and topicsSwept when unused ones were last forgotten.
	topicAppeared, topicsSwept time.Time
	trouble                    trouble
	unreported                 published
	release
	parking
	transaction
}

// Run calls use with a working sink. It returns when use does or the sink fails, and then drops whatever is
// unconfirmed, some of which may still reach Kafka. Call Flush first to keep it.
func Run(ctx context.Context, options Options, parker Parker, use func(context.Context, *Sink) error) error {
	return run(ctx, options, parker, nil, use)
}

func run(ctx context.Context, options Options, parker Parker, term *term, use func(context.Context, *Sink) error) error {
	options.parker = parker
	if term != nil {
		options.transactions, options.sent = term.transactions, term.Sent
		term.transactions.Writer, term.transactions.parked = term.Writer, term.store
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	s := newSink(options)
	s.spawn = func(work func(context.Context) error) {
		group.Go(func() error {
			if err := work(ctx); ctx.Err() == nil {
				return err
			}
			return nil
		})
	}
	s.spawn(s.refreshTopics)
	s.spawn(s.parkRefusals)
	s.spawn(s.releaseReplicated)
	if options.transactions != nil {
		s.spawn(s.commitTransactions)
	}
	group.Go(func() error {
		err := use(ctx, s)
		if err == nil {
			stop()
		}
		return err
	})
	return group.Wait()
}

func newSink(options Options) *Sink {
	s := &Sink{
		options:     options,
		codec:       codecs[options.Kafka.Compression],
		refreshWake: newWake(),
		parkWake:    newWake(),
		releaseWake: newWake(),
		topics:      map[string]*topic{},
		busy:        map[*lane]struct{}{},
		stale:       map[*topic]struct{}{},
		senders:     map[string]wake{},
		parking:     parking{held: map[event.OrderKey]uint64{}},
	}
	if options.Observer == nil {
		s.options.Observer = unobserved{}
	}
	if options.transactions != nil {
		s.producer = &options.transactions.producer
		s.sizeLimit, _ = options.Limits.transactionLimits()
	}
	s.readLimits()
	return s
}

// Append copies a record into the buffer, and blocks while that is full. An error means that it took nothing.
// The record may wait for Push.
func (s *Sink) Append(ctx context.Context, record *event.Record, origin event.Origin) error {
	if s.Covers(origin) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.awaitRoom(ctx); err != nil {
		return err
	}
	ordinal, committed := s.take(record, origin), origin.Committed.UnixMicro()
	if !s.divert(record, ordinal, committed) {
		s.place(s.topic(record.Topic), record, ordinal, committed)
	}
	return nil
}

// Push sends what has gathered. Call it before waiting for more input.
func (s *Sink) Push() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.push()
}

// Flush waits until every record so far is confirmed or parked.
func (s *Sink) Flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.push()
	target := s.appended
	return s.await(ctx, func() bool { return s.confirmed() >= target })
}

// AwaitRoom waits until Append would not block.
func (s *Sink) AwaitRoom(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.awaitRoom(ctx)
}

func (s *Sink) take(record *event.Record, origin event.Origin) (ordinal uint64) {
	s.appended++
	if s.options.transactions != nil {
		s.gather(record.Size(), origin.Position, s.appended)
	}
	return s.appended - 1
}

type unobserved struct{}

func (unobserved) Published(int, time.Duration) {}
func (unobserved) KafkaFailed()                 {}

// Covers reports whether an earlier term has delivered the event. Append and Refuse pass over such events.
func (s *Sink) Covers(origin event.Origin) bool { return s.options.sent.Covers(origin) }

// Taken counts the events so far. Only the goroutine that appends may call it.
func (s *Sink) Taken() uint64 { return s.appended }

// Confirmed counts the leading events that Kafka has confirmed or that are durably parked.
func (s *Sink) Confirmed() uint64 { return s.Progress().Confirmed }

// Oldest is the earliest commit time among the events that wait first in line, or zero if none waits.
func (s *Sink) Oldest() time.Time { return s.Progress().Oldest }
