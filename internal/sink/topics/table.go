package topics

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
)

// Load reads a relay's topics, with each switch that an operator has asked for already made.
func Load(ctx context.Context, db postgres.Querier, relay string) ([]*Topic, error) {
	rows, _ := db.Query(ctx, `SELECT name, cluster_id, topic_id, coalesce(partitions_wanted, partitions_used), partitions, end_offsets
		FROM outbox_relay.topic WHERE relay = $1`, relay)
	all, err := pgx.CollectRows(rows, pgx.RowToAddrOfStructByPos[Topic])
	return all, store.Explain(err, "read what the relay knows of its topics")
}

// save keeps an operator's request until the topic has been switched, or made anew.
func save(ctx context.Context, db postgres.Querier, relay string, topics []Topic) error {
	_, err := db.Exec(ctx, `INSERT INTO outbox_relay.topic AS old (relay, name, cluster_id, topic_id, partitions_used, partitions, end_offsets)
		SELECT $1, "Name", "ClusterID", "ID", "Used", "Partitions", coalesce("Ends", '{}')
		FROM json_to_recordset($2) AS new ("Name" text, "ClusterID" text, "ID" text, "Used" int, "Partitions" int, "Ends" bigint[])
		ON CONFLICT (relay, name) DO UPDATE SET (cluster_id, topic_id, partitions_used, partitions, end_offsets, partitions_wanted) =
			(excluded.cluster_id, excluded.topic_id, excluded.partitions_used, excluded.partitions, excluded.end_offsets,
			 CASE WHEN old.partitions_wanted > excluded.partitions_used AND (old.cluster_id, old.topic_id) = (excluded.cluster_id, excluded.topic_id)
			      THEN old.partitions_wanted END)`, relay, topics)
	return store.Explain(err, "store what the relay knows of its topics")
}

// request is an operator's wish to have a topic's keys placed among more partitions.
type request struct {
	Name, ID   string
	Partitions int
}

func loadRequests(ctx context.Context, db postgres.Querier, relay string) ([]request, error) {
	rows, _ := db.Query(ctx, "SELECT name, topic_id, partitions_wanted FROM outbox_relay.topic WHERE relay = $1 AND partitions_wanted IS NOT NULL", relay)
	requests, err := pgx.CollectRows(rows, pgx.RowToStructByPos[request])
	return requests, store.Explain(err, "look for topics to repartition")
}
