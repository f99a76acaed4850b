DECLARE
    absent boolean := to_regclass({{text .Table}}) IS NULL;
BEGIN
    IF absent THEN
        IF to_regnamespace({{text .Schema}}) IS NULL THEN
            CREATE SCHEMA {{.Schema}};
        END IF;
        CREATE TABLE {{.Table}} (
{{- range $i, $column := .Columns}}{{if $i}},{{end}}
            {{id $column.Name}} {{$column.Definition}}
{{- end}}
        );
        CREATE INDEX ON {{.Table}} ({{id .TxID}}, {{id .Seq}});
    ELSIF NOT {{.Tracked}} THEN
        RETURN;
    END IF;

{{template "guard.sql" .}}
    IF absent THEN
        COMMENT ON TRIGGER {{.RowTrigger}} ON {{.Table}} IS {{text .MadeByInit}};
    END IF;
END
