package topics

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

const (
	requestInterval = time.Second
	// offsetsInterval spaces the writes that only move the confirmed offsets.
	offsetsInterval = 10 * time.Second
	// Each topic lengthens the pause between surveys, so that thousands of them do not load the brokers.
	surveyInterval, surveyIntervalPerTopic = 5 * time.Second, 10 * time.Millisecond
)

// Keeper is the leader's Memory, which it stores on the session that holds the lock.
type Keeper struct {
	*Memory
	relay   string
	session *store.Session
	// saving keeps Observe from returning while another goroutine is still storing its change.
	saving sync.Mutex
}

// NewKeeper reads the stored topics.
func NewKeeper(ctx context.Context, session *store.Session, cfg *config.Config, observer Observer) (*Keeper, error) {
	k := &Keeper{relay: cfg.Name, session: session}
	return k, session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		k.Memory, err = Load(ctx, conn, cfg, observer)
		return err
	})
}

// Observe takes fresh metadata, and stores what it changes.
func (k *Keeper) Observe(ctx context.Context, cluster broker.Cluster) error {
	if err := k.Memory.Observe(ctx, cluster); err != nil {
		return err
	}
	return k.save(ctx, false)
}

// Flush also stores the offsets.
func (k *Keeper) Flush(ctx context.Context) error { return k.save(ctx, true) }

func (k *Keeper) save(ctx context.Context, all bool) error {
	k.saving.Lock()
	defer k.saving.Unlock()
	topics := k.takeUnsaved(all)
	if len(topics) == 0 {
		return nil
	}
	// They no longer count as unsaved, so only a failure that ends the whole attempt may stop this.
	return k.session.Do(context.WithoutCancel(ctx), func(ctx context.Context, conn *pgx.Conn) error { return save(ctx, conn, k.relay, topics) })
}

// Serve carries out operators' requests and stores the offsets, until ctx ends. It calls moved with each topic whose keys move.
func (k *Keeper) Serve(ctx context.Context, moved func(topic string)) error {
	flushed := time.Now()
	return retry.Every(ctx, requestInterval, func() error {
		var requests []request
		err := k.session.Do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
			requests, err = loadRequests(ctx, conn, k.relay)
			return err
		})
		if err != nil {
			return err
		}
		if len(requests) > 0 {
			k.grant(requests)
		}
		for _, r := range requests {
			moved(r.Name)
		}
		due := time.Since(flushed) >= offsetsInterval
		if due {
			flushed = time.Now()
		}
		return k.save(ctx, due)
	})
}

// Survey looks at all the topics until ctx ends, so that a change shows even in one that gets no events.
func (k *Keeper) Survey(ctx context.Context, client *broker.Client, moved func(topic string)) error {
	for {
		names := k.names()
		if err := k.surveyOnce(ctx, client, names, moved); err != nil && ctx.Err() == nil {
			return err
		}
		if retry.Sleep(ctx, surveyInterval+time.Duration(len(names))*surveyIntervalPerTopic) != nil {
			return nil //nolint:nilerr // The end of ctx is no failure.
		}
	}
}

func (k *Keeper) surveyOnce(ctx context.Context, client *broker.Client, names []string, moved func(topic string)) error {
	if len(names) == 0 {
		return nil
	}
	cluster, err := client.Cluster(ctx, names)
	if err != nil {
		return nil //nolint:nilerr // The sink reports an outage, once it has something to send.
	}
	err = k.Observe(ctx, cluster)
	for _, name := range names {
		moved(name)
	}
	return err
}
