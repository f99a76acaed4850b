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

ALTER TABLE outbox_relay.checkpoint
    -- Exactly-once delivery trusts only a position in Kafka that was written under this random term.
    ADD term          bigint NOT NULL DEFAULT 0,
    -- When the first term was stored, in Unix microseconds.
    ADD terms_since   bigint NOT NULL DEFAULT 0,
    -- The term's positions go to this topic, from this offset on.
    ADD term_topic    text NOT NULL DEFAULT '',
    ADD term_offset   bigint NOT NULL DEFAULT 0,
    -- How far the earlier terms came.
    ADD sent_position jsonb NOT NULL DEFAULT '{}',
    -- Rises in each statement that parks events during a Kafka transaction.
    ADD parkings      bigint NOT NULL DEFAULT 0;

-- An event is parked as its row, and mapped when it is sent. The columns value, headers, record_time and placement_*
-- hold only the events that version 2 parked as records.
ALTER TABLE outbox_relay.parked
    ALTER headers DROP NOT NULL, ALTER placement_rule DROP NOT NULL, ALTER placement_value DROP NOT NULL,
    -- The row's columns, as JSON in UTF-8.
    ADD row_columns bytea,
    -- Each value as text, after its length in four bytes, which is -1 for NULL.
    ADD row_values  bytea,
    -- For a row in parked_piece, its id and size there. Its large values in row_values are then a single NUL.
    ADD pieces_id   bigint,
    ADD pieces_size bigint,
    -- A hash of the mapping that gave event_id, topic, key and value_size.
    ADD mapping     bigint,
    ADD value_size  bigint,
    -- Set if the event was parked before parking.topic_wait was over.
    ADD alert_at    timestamptz;
UPDATE outbox_relay.parked SET
    row_columns = convert_to((source_row -> 'columns')::text, 'UTF8'),
    row_values = (
        SELECT coalesce(string_agg(int4send(coalesce(length(bytes), -1)) || coalesce(bytes, ''), '' ORDER BY place), '')
        FROM json_array_elements_text(source_row -> 'values') WITH ORDINALITY AS encoded (base64, place), decode(base64, 'base64') bytes),
    value_size = coalesce(length(value), 0),
    value = NULL, headers = NULL
WHERE source_row IS NOT NULL;
ALTER TABLE outbox_relay.parked DROP source_row;
