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
    updated_at     timestamptz NOT NULL DEFAULT now(),
    -- The triggers have protected every unsent row for as long as guards contains all that outbox_relay.guards gives.
    guards         text[] NOT NULL DEFAULT '{}'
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

-- A fingerprint of a tracked table's triggers. A catalog row counts with its xmin, so that a change and its undoing show.
-- Partitions come and go, so their copies of a trigger count only once they are changed: the record of a trigger's
-- function is then older than the trigger's own row.
CREATE FUNCTION outbox_relay.guards(outbox regclass) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $guards$
BEGIN
    RETURN (
        WITH own AS (SELECT oid, xmin, tgfoid FROM pg_trigger WHERE tgrelid = outbox AND starts_with(tgname, 'outbox_relay_guard_'))
        SELECT ARRAY[coalesce(string_agg(oid || ':' || xmin, ' ' ORDER BY oid), '')] || ARRAY(
            SELECT part.oid || ':' || part.xmin FROM pg_depend made JOIN pg_trigger part ON part.oid = made.objid
            WHERE made.refclassid = 'pg_proc'::regclass AND made.refobjid = ANY (ARRAY(SELECT DISTINCT tgfoid FROM own))
              AND made.classid = 'pg_trigger'::regclass AND part.tgparentid <> 0 AND part.xmin <> made.xmin
              AND pg_partition_root(part.tgrelid) = outbox)
        FROM own);
END
$guards$;

-- No trigger fires when a partition is dropped or detached. So each row of a partitioned table leaves a receipt here
-- until it is sent, and a receipt without its row shows the loss.
CREATE TABLE outbox_relay.receipt (
    outbox_table regclass,
    txid         bigint,
    seq          bigint,
    -- The relays that go on without the row.
    waived_by    text[],
    PRIMARY KEY (outbox_table, txid, seq)
);
