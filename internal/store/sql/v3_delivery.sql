-- What each relay knows of the topics that it has written to.
CREATE TABLE outbox_relay.topic (
    relay       text,
    name        text,
    -- The rest holds only for this topic in this cluster. A broker before Kafka 2.8 gives no topic id.
    cluster_id  text NOT NULL,
    topic_id    text NOT NULL,
    -- Keys are placed among the first partitions_used partitions.
    partitions_used int NOT NULL,
    partitions  int NOT NULL,
    -- An operator sets this to have keys placed by another count. The leader clears it once they are.
    partitions_wanted int,
    -- For each partition, an offset that Kafka has confirmed reaching.
    end_offsets bigint[] NOT NULL,
    PRIMARY KEY (relay, name)
);
CREATE INDEX ON outbox_relay.topic (relay) WHERE partitions_wanted IS NOT NULL;

-- A row above source.max_row_size is parked in pieces.
CREATE TABLE outbox_relay.parked_piece (
    relay  text,
    row_id bigint,
    number int,
    data   bytea NOT NULL,
    PRIMARY KEY (row_id, number)
);
