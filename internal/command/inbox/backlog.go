package inbox

import (
	"context"
	"log/slog"
	"math"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
	"github.com/outbox-relay/outbox-relay/internal/kafka/group"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

const backlogInterval = 2 * time.Second

// backlog is what the whole group has yet to copy.
type backlog struct {
	offsets int64
	age     time.Duration
}

// head is a partition's oldest uncopied record. Learning its time takes a whole batch, out of the quota that copying needs.
type head struct {
	from    int64
	stamped time.Time
}

// watchBacklog asks Kafka alone, so the figures stay true when nothing is being copied.
func (c *copier) watchBacklog(ctx context.Context) {
	var missing retry.Trouble
	heads := map[consumer.Partition]head{}
	for ctx.Err() == nil {
		started := time.Now()
		partitions, unavailable, err := group.Available(ctx, c.client, c.cfg.Inbox.Topics)
		for topic, why := range unavailable {
			missing.Failed(slog.LevelWarn, "waiting for topic "+topic, why)
		}
		var found backlog
		if err == nil {
			found, err = c.measure(ctx, partitions, heads)
		}
		if err == nil {
			c.metrics.showBacklog(float64(found.offsets), found.age.Seconds(), float64(len(unavailable)))
		} else {
			c.metrics.showBacklog(math.NaN(), math.NaN(), math.NaN())
			slog.Debug("cannot measure the backlog", "error", err)
		}
		// With a backlog in many partitions, measuring takes at most a fifth of the time.
		_ = retry.Sleep(ctx, min(max(backlogInterval, 4*time.Since(started)), time.Minute))
	}
}

func (c *copier) measure(ctx context.Context, partitions []consumer.Partition, heads map[consumer.Partition]head) (total backlog, err error) {
	committed, err := group.Committed(ctx, c.client, c.cfg.Inbox.Consumer, partitions)
	if err != nil {
		return total, err
	}
	earliest, err := consumer.Earliest(ctx, c.client, partitions...)
	if err != nil {
		return total, err
	}
	stable, err := consumer.LastStable(ctx, c.client, partitions...)
	if err != nil {
		return total, err
	}
	for _, p := range partitions {
		from := max(committed[p], earliest[p])
		total.offsets += max(stable[p]-from, 0)
		if known, found := heads[p]; !found || known.from != from || from >= stable[p] {
			delete(heads, p)
			first, err := consumer.First(ctx, c.client, p, from, stable[p])
			if err != nil {
				return total, err
			}
			if first == nil {
				continue
			}
			heads[p] = head{from, first.Time}
		}
		total.age = max(total.age, time.Since(heads[p].stamped))
	}
	return total, nil
}
