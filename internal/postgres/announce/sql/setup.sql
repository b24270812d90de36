DROP SCHEMA IF EXISTS instep_stream CASCADE;
CREATE SCHEMA instep_stream;
COMMENT ON SCHEMA instep_stream IS '{{.Comment}}';

-- Any role can write a message to the WAL, so ours are signed. A table would be swept into
-- publications FOR ALL TABLES, and break their subscribers.
CREATE MATERIALIZED VIEW instep_stream.secret AS SELECT gen_random_uuid()::text || gen_random_uuid()::text AS secret;
REVOKE ALL ON instep_stream.secret FROM PUBLIC;

CREATE FUNCTION instep_stream.describe(oid[], boolean) RETURNS jsonb LANGUAGE plpgsql STABLE AS $describe$
BEGIN RETURN (
{{.Describe}}); END
$describe$;

-- The tables whose description may depend on these objects.
CREATE FUNCTION instep_stream.reach(classes oid[], objects oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE AS $reach$
BEGIN RETURN (
  WITH RECURSIVE reach (class, object) AS (
    SELECT * FROM unnest(classes, objects)
    UNION
    SELECT next.* FROM reach, LATERAL (
      SELECT classid, objid FROM pg_depend
      WHERE class IN ('pg_type'::regclass, 'pg_namespace'::regclass) AND refclassid = class AND refobjid = object
        AND classid IN ('pg_type'::regclass, 'pg_class'::regclass)
      UNION ALL SELECT 'pg_type'::regclass::oid, reltype FROM pg_class WHERE class = 'pg_class'::regclass AND oid = object AND reltype <> 0
      UNION ALL SELECT class, inhrelid FROM pg_inherits WHERE class = 'pg_class'::regclass AND inhparent = object
      UNION ALL SELECT 'pg_class'::regclass::oid, prrelid FROM pg_publication_rel WHERE class = 'pg_publication_rel'::regclass AND oid = object
      UNION ALL SELECT 'pg_class'::regclass::oid, prrelid FROM pg_publication_rel WHERE class = 'pg_publication'::regclass AND prpubid = object
      UNION ALL SELECT 'pg_namespace'::regclass::oid, pnnspid FROM pg_publication_namespace WHERE class = 'pg_publication_namespace'::regclass AND oid = object
    ) next)
  SELECT array_agg(DISTINCT coalesce(pg_partition_root(object), object)::oid) FROM reach WHERE class = 'pg_class'::regclass); END
$reach$;

-- Lets a role that owns no table keep a publication of instep's.
CREATE FUNCTION instep_stream.publish(text, text, oid) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $publish$
BEGIN
  IF $1 !~ '{{.OwnNames}}' THEN
    RAISE EXCEPTION 'publication % is not one of instep''s', $1;
  END IF;
  EXECUTE (
{{.Publish}});
END
$publish$;

CREATE FUNCTION instep_stream.announce() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET jit = off SET plan_cache_mode = force_generic_plan{{.Printing}} AS $announce$
DECLARE
  news jsonb;
  classes oid[];
  objects oid[];
  dropped int8[];
  tables jsonb;
  source text;
  unfit record;
  payload bytea;
  secret bytea;
BEGIN
  IF TG_TAG IN ('COMMENT', 'CREATE INDEX', 'CREATE FUNCTION', 'CREATE VIEW', 'REFRESH MATERIALIZED VIEW', 'REINDEX') THEN
    RETURN;
  END IF;
  BEGIN
    IF TG_EVENT = 'table_rewrite' THEN
      -- Only a USING clause gives a column other values than their cast. The statement is the
      -- client's query, unless a function has run it.
      GET DIAGNOSTICS source = PG_CONTEXT;
      source := lower(CASE
        WHEN strpos(source, E'\n') = 0 THEN current_query()
        WHEN starts_with(substr(source, strpos(source, E'\n') + 1), 'SQL statement "') THEN source END COLLATE "C");
      IF (SELECT relpersistence = 'p' FROM pg_class WHERE oid = pg_event_trigger_table_rewrite_oid()) THEN
        news := jsonb_build_object('rewritten', pg_event_trigger_table_rewrite_oid()::int8, 'cast_only',
          pg_event_trigger_table_rewrite_reason() & 4 = 0
          OR coalesce(strpos(source, 'alter') > 0 AND strpos(source, 'type') > 0 AND strpos(source, 'using') = 0 AND strpos(source, 'extension') = 0, false));
      END IF;
    ELSE
      IF TG_EVENT = 'sql_drop' THEN
        SELECT array_agg(objid::int8) INTO dropped FROM pg_event_trigger_dropped_objects()
        WHERE object_type IN ('table', 'foreign table') AND NOT is_temporary;
        SELECT array_agg(class), array_agg(object) INTO classes, objects FROM pg_event_trigger_dropped_objects() d, LATERAL (
          SELECT d.classid, d.objid WHERE d.objsubid > 0
          UNION ALL SELECT 'pg_class'::regclass::oid, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE d.object_type IN ('publication relation', 'table constraint') AND n.nspname = d.address_names[1] AND c.relname = d.address_names[2]
          UNION ALL SELECT 'pg_namespace'::regclass::oid, oid FROM pg_namespace WHERE d.object_type = 'publication namespace' AND nspname = d.address_names[1]
          UNION ALL SELECT 'pg_class'::regclass::oid, oid FROM pg_class WHERE d.object_type = 'index' AND d.original AND relreplident = 'i'
        ) touched (class, object) WHERE NOT d.is_temporary;
      ELSE
        SELECT array_agg(classid), array_agg(objid) INTO classes, objects FROM pg_event_trigger_ddl_commands()
        WHERE classid IS NOT NULL AND schema_name IS DISTINCT FROM 'pg_temp';
      END IF;
      IF objects IS NOT NULL THEN
        objects := instep_stream.reach(classes, objects);
      END IF;
      IF objects IS NOT NULL THEN
        tables := instep_stream.describe(objects, true);
      END IF;
      -- A table that has lost its key leaves instep's publications at once, or its UPDATEs would fail.
      FOR unfit IN
        SELECT (t->>'oid')::oid AS oid, p->>'name' AS publication
        FROM jsonb_array_elements(tables) t, jsonb_array_elements(nullif(t->'publications', 'null')) p
        WHERE t->>'unfit' IS NOT NULL AND (p->'listed')::boolean AND p->>'name' ~ '{{.OwnNames}}'
      LOOP
        IF EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE r.prrelid = unfit.oid AND p.pubname = unfit.publication) THEN
          PERFORM instep_stream.publish(unfit.publication, 'remove', unfit.oid);
        END IF;
        tables := instep_stream.describe(objects, true);
      END LOOP;
      IF tables <> '[]' OR dropped IS NOT NULL THEN
        news := jsonb_build_object('tables', tables, 'dropped', dropped, 'snapshot', pg_current_snapshot()::text, 'watch', (
{{.TriggerState}}));
      END IF;
    END IF;
    IF news IS NULL THEN
      RETURN;
    END IF;
    secret := (SELECT convert_to(s.secret, 'UTF8') FROM instep_stream.secret s);
    payload := convert_to((news || jsonb_build_object('xid', pg_current_xact_id()::text))::text, 'UTF8');
    payload := sha256(secret || sha256(secret || payload)) || payload;
  EXCEPTION WHEN OTHERS THEN
    -- The user's statement must not fail because of this one. A message without a signature makes
    -- instep look at the catalog.
    RAISE WARNING 'instep cannot announce this change: %', SQLERRM;
    payload := '';
  END;
  -- Inside the block above, the message could be decoded after the next row.
  PERFORM pg_logical_emit_message(true, '{{.Prefix}}', payload);
END
$announce$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA instep_stream FROM PUBLIC;
CREATE EVENT TRIGGER instep_on_rewrite ON table_rewrite EXECUTE FUNCTION instep_stream.announce();
CREATE EVENT TRIGGER instep_on_drop ON sql_drop EXECUTE FUNCTION instep_stream.announce();
CREATE EVENT TRIGGER instep_on_ddl ON ddl_command_end EXECUTE FUNCTION instep_stream.announce();
ALTER EVENT TRIGGER instep_on_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER instep_on_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER instep_on_ddl ENABLE ALWAYS;
