CREATE TABLE outbox_relay.checkpoint (
    name           text PRIMARY KEY,
    outbox_table   regclass NOT NULL,
    slot           text NOT NULL,
    -- Positions mean nothing in a cluster with another system identifier.
    system_id      bigint NOT NULL,
    -- Changes whenever events may come in another order, which voids the position in Kafka.
    generation     bigint NOT NULL,
    -- Kafka has confirmed every transaction whose commit ends at or before lsn. NULL: no slot is in step.
    lsn            pg_lsn,
    -- The table's place in the publication when the slot was last in step.
    fingerprint    text NOT NULL,
    -- Kafka has confirmed every row whose txid is visible in snapshot. None of them has a seq above high_seq.
    snapshot       pg_snapshot,
    high_seq       bigint NOT NULL,
    -- A scan under way: the rows in scan_to and not in snapshot, confirmed up to seq scan_progress.
    scan_to        pg_snapshot,
    scan_high_seq  bigint NOT NULL,
    scan_progress  bigint,
    -- The condition on the rows that must be read from the table before anything else is published.
    backfill       text,
    -- The rest is for operators.
    leader         text NOT NULL DEFAULT '',
    mode           text NOT NULL DEFAULT '',
    reason         text NOT NULL DEFAULT '',
    detail         text NOT NULL DEFAULT '',
    behind_since   timestamptz,
    -- An operator raises retry_asked to have the parked events looked at now. The leader answers in retry_done.
    retry_asked    bigint NOT NULL DEFAULT 0,
    retry_done     bigint NOT NULL DEFAULT 0,
    updated_at     timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE outbox_relay.parked (
    position        bigint GENERATED ALWAYS AS IDENTITY,
    relay           text NOT NULL,
    -- Tells an event that is parked a second time from another with the same id.
    digest          bytea NOT NULL,
    event_id        bytea,
    topic           bytea NOT NULL,
    key             bytea,
    value           bytea,
    -- JSON, as bytes: a name may hold what jsonb or the database's encoding cannot.
    headers         bytea NOT NULL,
    record_time     timestamptz,
    placement_rule  smallint NOT NULL,
    placement_value bigint NOT NULL,
    -- The row itself, if no record could be made of it.
    source_row      json,
    reason          text NOT NULL,
    detail          text NOT NULL,
    committed_at    timestamptz NOT NULL,
    parked_at       timestamptz NOT NULL DEFAULT now(),
    -- The Kafka transaction that the event stands or falls with, until that has committed.
    transaction     bigint,
    PRIMARY KEY (relay, position),
    UNIQUE (relay, digest)
);
CREATE INDEX ON outbox_relay.parked (relay) WHERE transaction IS NOT NULL;

CREATE TABLE outbox_relay.discarded (
    position     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    relay        text NOT NULL,
    event_id     bytea,
    topic        bytea NOT NULL,
    key          bytea,
    reason       text NOT NULL,
    detail       text NOT NULL,
    committed_at timestamptz NOT NULL,
    discarded_at timestamptz NOT NULL DEFAULT now(),
    discarded_by text NOT NULL DEFAULT session_user,
    note         text NOT NULL
);
