// Package inbox is the work of `outbox-relay inbox`: it copies Kafka topics into a table, each event once.
package inbox

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
	"github.com/outbox-relay/outbox-relay/internal/kafka/group"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/retry"
	"github.com/outbox-relay/outbox-relay/internal/telemetry"
)

const maxPause = 5 * time.Second

type copier struct {
	cfg     *config.Config
	client  *broker.Client
	member  *group.Member
	metrics *metrics
	copying atomic.Bool
}

// Run copies until ctx ends. It retries every failure but a mistake in the set-up.
func Run(ctx context.Context, cfg *config.Config) error {
	client := broker.NewClient(cfg.Kafka)
	defer client.Close()
	registry := prometheus.NewRegistry()
	c := &copier{
		cfg: cfg, client: client, metrics: newMetrics(registry),
		member: &group.Member{Client: client, Group: cfg.Inbox.Consumer, Topics: cfg.Inbox.Topics},
	}
	// A silent server is a failure and every failure starts a new attempt, so a restart never helps.
	probes := telemetry.Probes{Healthy: func() error { return nil }, Ready: c.ready}
	stop, err := telemetry.Serve(ctx, cfg.HTTP.Listen, registry, probes, nil)
	if err != nil {
		return err
	}
	defer stop()

	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watching.Go(func() { c.watchBacklog(ctx) })
	return c.persist(ctx)
}

func (c *copier) persist(ctx context.Context) error {
	backoff := retry.Backoff{Min: 100 * time.Millisecond, Max: maxPause}
	var trouble retry.Trouble
	for {
		started := time.Now()
		err := c.attempt(ctx)
		if time.Since(started) > 2*maxPause {
			backoff.Reset()
			trouble = retry.Trouble{}
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // stopping breaks off whatever was under way
		}
		if event.IsMistake(err) {
			return err
		}
		if errors.Is(err, broker.ErrAuthentication) || errors.Is(err, postgres.ErrAuthentication) {
			trouble.Failed(slog.LevelError, "authentication failed; retrying", err)
		} else {
			trouble.Failed(slog.LevelWarn, "cannot copy; retrying", err)
		}
		_ = backoff.Wait(ctx)
	}
}

// attempt holds partitions only while the database answers, so that a replica that is cut off from it makes way.
func (c *copier) attempt(ctx context.Context) error {
	db := c.newDatabase()
	defer db.close()
	if err := db.open(ctx); err != nil {
		return err
	}
	defer c.leave(ctx)

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return c.keepUp(ctx, db) })
	tasks.Go(func() error {
		for {
			switch err := c.generation(ctx); {
			case errors.Is(err, errOffsetsMoved), errors.Is(err, consumer.ErrReplaced):
				slog.Info("reading the stored offsets again", "reason", err)
			case !errors.Is(err, group.ErrRebalance):
				return err
			}
		}
	})
	return tasks.Wait()
}

func (c *copier) leave(ctx context.Context) {
	c.setCopying(false, 0)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
	defer cancel()
	c.member.Leave(ctx)
}

func (c *copier) setCopying(copying bool, partitions int) {
	c.copying.Store(copying)
	c.metrics.partitions.Set(float64(partitions))
}

func (c *copier) ready() error {
	if !c.copying.Load() {
		return errors.New("not copying: Postgres or the consumer group has not answered; see the log")
	}
	return nil
}
