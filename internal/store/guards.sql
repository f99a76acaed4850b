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

-- The triggers have protected every unsent row for as long as guards contains all that outbox_relay.guards gives.
ALTER TABLE outbox_relay.checkpoint ADD guards text[] NOT NULL DEFAULT '{}';
UPDATE outbox_relay.checkpoint SET guards = outbox_relay.guards(outbox_table);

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

-- Whoever runs this, what is new belongs to the checkpoint's owner, and is open to the relays that use that.
DECLARE
    keeper regrole := (SELECT relowner FROM pg_class WHERE oid = 'outbox_relay.checkpoint'::regclass);
    relay regrole;
BEGIN
    EXECUTE format('ALTER TABLE outbox_relay.receipt OWNER TO %1$s; ALTER FUNCTION outbox_relay.guards OWNER TO %1$s', keeper);
    FOR relay IN
        SELECT grantee FROM pg_class, aclexplode(relacl)
        WHERE oid = 'outbox_relay.checkpoint'::regclass AND privilege_type = 'UPDATE' AND grantee <> 0
    LOOP
        EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON outbox_relay.receipt TO %1$s;'
                       'GRANT EXECUTE ON FUNCTION outbox_relay.guards TO %1$s', relay);
    END LOOP;
END;
