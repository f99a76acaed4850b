    CREATE OR REPLACE FUNCTION {{.Function}}() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
    AS {{dollar (printf "\n%s\n" (include "function.sql" .))}};
    REVOKE ALL ON FUNCTION {{.Function}}() FROM PUBLIC;
    -- Whoever adds a partition needs this.
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s() TO %s', {{text .Function}},
                   (SELECT relowner::regrole FROM pg_class WHERE oid = {{.OID}}));

    DECLARE
        wanted text[] := ARRAY[{{range $i, $name := .Frozen}}{{if $i}}, {{end}}{{text $name}}{{end}}];
        -- Another relay on the table may publish other columns.
        frozen text[] := ARRAY(
            SELECT attname FROM pg_attribute, pg_trigger
            WHERE attrelid = {{.OID}} AND tgrelid = attrelid AND tgname = {{text .RowTrigger}}
              AND position('\x00'::bytea || convert_to(attname, getdatabaseencoding()) || '\x00'::bytea IN '\x00'::bytea || tgargs) > 0);
        part regclass;
        partitioned boolean := (SELECT relkind = 'p' FROM pg_class WHERE oid = {{.OID}});
        guarded text[];
        definer regrole := (SELECT proowner FROM pg_proc WHERE oid = ({{text .Function}} || '()')::regprocedure);
    BEGIN
        -- Without this privilege, every INSERT of the application would fail. A GRANT that cannot give it may only warn.
        IF partitioned AND NOT has_table_privilege(definer, 'outbox_relay.receipt', 'INSERT') THEN
            EXECUTE format('GRANT INSERT ON outbox_relay.receipt TO %s', definer);
            IF NOT has_table_privilege(definer, 'outbox_relay.receipt', 'INSERT') THEN
                RAISE insufficient_privilege USING MESSAGE = format('role %s may not insert into outbox_relay.receipt', definer);
            END IF;
        END IF;
        IF NOT frozen @> wanted OR NOT EXISTS (
            SELECT FROM pg_trigger WHERE tgrelid = {{.OID}} AND tgname = {{text .InsertTrigger}} AND tgenabled <> 'D'
        ) OR EXISTS (
            SELECT FROM pg_trigger WHERE tgrelid IN ({{.Tree}}) AND tgname IN ({{text .RowTrigger}}, {{text .ReceiptTrigger}}) AND tgenabled <> 'A'
        ) OR partitioned AND NOT EXISTS (
            SELECT FROM pg_trigger WHERE tgrelid = {{.OID}} AND tgname = {{text .ReceiptTrigger}}
        ) THEN
            {{template "lock" .}}
            -- Replacing the triggers leaves no row unguarded, so a relay that could trust the old ones can trust the new.
            guarded := ARRAY(SELECT name FROM outbox_relay.checkpoint WHERE outbox_table = {{.OID}} AND guards @> outbox_relay.guards(outbox_table));
            EXECUTE format('CREATE OR REPLACE TRIGGER {{.RowTrigger}} AFTER UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION %s(%s)',
                           {{.OID}}, {{text .Function}},
                           (SELECT string_agg(DISTINCT quote_literal(name), ', ') FROM unnest(frozen || wanted) name));
            -- This one stays quiet for a replica or a restore, which must keep each row's transaction id.
            CREATE OR REPLACE TRIGGER {{.InsertTrigger}} AFTER INSERT ON {{.Table}} FOR EACH ROW
                WHEN (NEW.{{id .TxID}} <> {{.CurrentTxID}}) EXECUTE FUNCTION {{.Function}}();
            IF partitioned THEN
                CREATE OR REPLACE TRIGGER {{.ReceiptTrigger}} AFTER INSERT ON {{.Table}} FOR EACH ROW
                    WHEN (NEW.{{id .TxID}} = {{.CurrentTxID}}) EXECUTE FUNCTION {{.Function}}();
            END IF;
            FOR part IN {{.Tree}} LOOP
                EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER {{.RowTrigger}}', part);
                IF partitioned THEN
                    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER {{.ReceiptTrigger}}', part);
                END IF;
            END LOOP;
            UPDATE outbox_relay.checkpoint SET guards = outbox_relay.guards(outbox_table) WHERE name = ANY (guarded);
        END IF;
        FOR part IN {{.Tree}}
            EXCEPT SELECT tgrelid FROM pg_trigger WHERE tgname = {{text .TruncateTrigger}} AND tgenabled = 'A'
        LOOP
            {{template "lock" .}}
            EXECUTE format('CREATE OR REPLACE TRIGGER {{.TruncateTrigger}} BEFORE TRUNCATE ON %1$s EXECUTE FUNCTION %2$s();'
                           'ALTER TABLE %1$s ENABLE ALWAYS TRIGGER {{.TruncateTrigger}}', part, {{text .Function}});
        END LOOP;
    END;
{{- define "lock" -}}
            -- The first lock holds up no application, and outlasts autovacuum. Writers queue behind the next, so its wait is short.
            SET LOCAL lock_timeout = '3s';
            LOCK TABLE {{.Table}} IN SHARE UPDATE EXCLUSIVE MODE;
            SET LOCAL lock_timeout = '100ms';
{{- end}}
