-- The inbox: marks that say which events each consumer has handled. Running this again is harmless.
DO $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('outbox_relay_inbox', 0));
    IF to_regnamespace('outbox_relay_inbox') IS NULL THEN
        CREATE SCHEMA outbox_relay_inbox;
    ELSIF to_regprocedure('outbox_relay_inbox.format_version()') IS NOT NULL THEN
        IF outbox_relay_inbox.format_version() > 1 THEN
            RAISE 'a later outbox-relay installed this inbox: use that version';
        END IF;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION outbox_relay_inbox.format_version() RETURNS integer
LANGUAGE sql STABLE RETURN 1;

CREATE TABLE IF NOT EXISTS outbox_relay_inbox.marks (
    claimed_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    consumer   text COLLATE "C" NOT NULL,
    topic      text COLLATE "C" NOT NULL,
    event_id   text COLLATE "C" NOT NULL,
    -- The id leads, so that most comparisons end at the first column.
    PRIMARY KEY (event_id, topic, consumer)
);
CREATE INDEX IF NOT EXISTS marks_by_age ON outbox_relay_inbox.marks (consumer, claimed_at);

-- An id that is too long for an index entry is marked by its digest.
CREATE OR REPLACE FUNCTION outbox_relay_inbox.mark_id(event_id text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN octet_length(event_id) <= 512 THEN event_id
            ELSE 'sha256:' || encode(sha256(convert_to(event_id, 'UTF8')), 'hex') END;

-- Marks an event in the caller's transaction, and says whether it is new. While another open transaction
-- holds the same mark, it waits to see whether that one commits.
CREATE OR REPLACE FUNCTION outbox_relay_inbox.claim(consumer text, topic text, event_id text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF (consumer <> '' AND topic <> '' AND event_id <> '') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a claim needs a consumer, a topic and an event id, none of them null or empty';
    END IF;
    INSERT INTO outbox_relay_inbox.marks (consumer, topic, event_id)
    VALUES (claim.consumer, claim.topic, outbox_relay_inbox.mark_id(claim.event_id))
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

-- Claims many events, and says for each whether it is new. Of an event that is listed twice, only the first can be.
CREATE OR REPLACE FUNCTION outbox_relay_inbox.claim_batch(consumer text, topics text[], event_ids text[]) RETURNS boolean[]
LANGUAGE plpgsql
-- A cached plan knows nothing of the arrays' length, and a nested loop would be quadratic in it.
SET enable_nestloop = off
AS $$
DECLARE
    fresh boolean[];
BEGIN
    IF (consumer <> '' AND '' <> ALL (topics) AND '' <> ALL (event_ids) AND cardinality(topics) = cardinality(event_ids)) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a claim needs a consumer, and a topic for each event id, none of them null or empty';
    END IF;
    WITH listed AS (
        SELECT outbox_relay_inbox.mark_id(e.id) COLLATE "C" AS event_id, e.topic COLLATE "C" AS topic, e.place
        FROM unnest(event_ids, topics) WITH ORDINALITY AS e (id, topic, place)
    ), asked AS (
        SELECT *, row_number() OVER (PARTITION BY event_id, topic ORDER BY place) = 1 AS is_first FROM listed
    ), claimed AS (
        -- Every batch takes its marks in the same order, so two batches cannot deadlock over them.
        INSERT INTO outbox_relay_inbox.marks (consumer, topic, event_id)
        SELECT claim_batch.consumer, topic, event_id FROM asked WHERE is_first ORDER BY event_id, topic
        ON CONFLICT DO NOTHING
        RETURNING event_id, topic
    )
    SELECT array_agg(is_first AND claimed.event_id IS NOT NULL ORDER BY place) INTO fresh
    FROM asked LEFT JOIN claimed USING (event_id, topic);
    RETURN coalesce(fresh, '{}');
END $$;

-- Deletes up to max_marks of a consumer's marks that are older than keep, and says how many. Call it until it returns 0.
CREATE OR REPLACE FUNCTION outbox_relay_inbox.prune(consumer text, keep interval, max_marks integer DEFAULT 10000) RETURNS integer
LANGUAGE plpgsql
SET plan_cache_mode = force_custom_plan
AS $$
DECLARE
    deleted integer;
BEGIN
    IF (consumer <> '' AND keep > interval '0' AND max_marks > 0) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'pruning needs a consumer, and a window and a limit above zero';
    END IF;
    DELETE FROM outbox_relay_inbox.marks WHERE ctid = ANY (ARRAY(
        SELECT m.ctid FROM outbox_relay_inbox.marks AS m
        WHERE m.consumer = prune.consumer AND m.claimed_at < statement_timestamp() - keep
        ORDER BY m.claimed_at LIMIT max_marks
        FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END $$;

-- Where `outbox-relay inbox` puts each event, once. The application deletes a row as it acts on it.
CREATE TABLE IF NOT EXISTS "public"."inbox" (
    seq         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    received_at timestamptz NOT NULL DEFAULT now(),
    consumer    text NOT NULL,
    topic       text NOT NULL,
    event_id    text NOT NULL,
    key         bytea,
    payload     bytea,
    headers     jsonb NOT NULL
);

-- Where it puts records that have no event id, for an operator to look at.
CREATE TABLE IF NOT EXISTS outbox_relay_inbox.rejected (
    consumer        text NOT NULL,
    topic           text NOT NULL,
    kafka_partition integer NOT NULL,
    kafka_offset    bigint NOT NULL,
    -- A topic that is made again uses the same offsets for other records.
    kafka_millis    bigint NOT NULL,
    received_at     timestamptz NOT NULL DEFAULT now(),
    key             bytea,
    payload         bytea,
    headers         jsonb NOT NULL,
    PRIMARY KEY (consumer, topic, kafka_partition, kafka_offset, kafka_millis)
);

GRANT USAGE ON SCHEMA outbox_relay_inbox TO "billing";
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA outbox_relay_inbox TO "billing";
-- Pruning locks the marks that it deletes, which takes UPDATE.
GRANT SELECT, INSERT, UPDATE, DELETE ON outbox_relay_inbox.marks TO "billing";
GRANT SELECT, INSERT, DELETE ON outbox_relay_inbox.rejected, "public"."inbox" TO "billing";
