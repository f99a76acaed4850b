package audit

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
)

// layout is among how many partitions the relay places a topic's keys. It holds only for that topic in that cluster.
type layout struct {
	clusterID, topicID string
	partitions         int
}

// readLayouts comes before the rows are read, as that keeps the connection busy while topics are opened.
func (o *outbox) readLayouts(ctx context.Context) error {
	rows, _ := o.conn.Query(ctx, `SELECT name, cluster_id, topic_id, coalesce(partitions_wanted, partitions_used)
		FROM outbox_relay.topic WHERE relay = $1`, o.cfg.Name)
	o.layouts = map[string]layout{}
	var name string
	var l layout
	_, err := pgx.ForEachRow(rows, []any{&name, &l.clusterID, &l.topicID, &l.partitions}, func() error {
		o.layouts[name] = l
		return nil
	})
	return store.Explain(err, "read the topics' partition counts")
}

// placeKeysBy takes a stored layout, which may be zero, unless the topic has been made anew since.
func (t *topic) placeKeysBy(ctx context.Context, client *broker.Client, stored layout) error {
	t.keyed = len(t.logs)
	if stored.partitions == 0 || stored.partitions >= len(t.logs) {
		return nil
	}
	cluster, err := client.Cluster(ctx, []string{t.name})
	if err == nil && cluster.ID == stored.clusterID && cluster.Topics[t.name].ID == stored.topicID {
		t.keyed = stored.partitions
	}
	return err
}
