DECLARE
    guard record;
BEGIN
    {{template "lock" .}}
    FOR guard IN
        SELECT tgname, tgrelid::regclass AS part, tgfoid::regprocedure AS function FROM pg_trigger
        WHERE tgrelid IN ({{.Tree}}) AND tgparentid = 0
          AND tgname IN ({{text .RowTrigger}}, {{text .InsertTrigger}}, {{text .TruncateTrigger}}, {{text .ReceiptTrigger}})
    LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', guard.tgname, guard.part);
        IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = guard.function) THEN
            EXECUTE format('DROP FUNCTION %s', guard.function);
        END IF;
    END LOOP;
END
