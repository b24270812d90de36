-- apply calls this twice in the transaction that replaces a table by its shadow: before, with the
-- table, and after, with the copies' publications that had it. It serves only the tables' owner.
CREATE FUNCTION instep_stream.swap(retired oid, heir oid, publications text[], news jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $swap$
DECLARE
  entry text := 'instep_stream.retired_' || retired;
  target text;
  succession jsonb;
  payload bytea;
  secret bytea := (SELECT convert_to(s.secret, 'UTF8') FROM instep_stream.secret s);
BEGIN
  IF to_regtype(entry) IS NOT NULL OR heir IS NULL OR num_nonnulls(retired, heir) <> (
    SELECT count(*) FROM pg_class WHERE oid IN (retired, heir) AND pg_has_role(session_user, relowner, 'member') AND pg_has_role(relowner, 'usage')
  ) THEN
    RETURN;
  END IF;
  IF retired IS NULL THEN
    FOR target IN
      SELECT pubname FROM pg_publication p WHERE pubname = ANY (publications) AND pg_has_role(pubowner, 'usage')
        AND NOT EXISTS (SELECT FROM pg_publication_rel WHERE (prpubid, prrelid) = (p.oid, heir))
    LOOP
      PERFORM instep_stream.publish(target, 'add', heir);
    END LOOP;
    news := jsonb_build_object('swapped', heir::int8);
  ELSE
    FOR target IN
      SELECT name FROM (
        SELECT oid::regtype AS name, (obj_description(oid, 'pg_type')::jsonb->>'heir')::oid AS id, substr(typname, 9)::oid AS kept FROM pg_type
        WHERE typname LIKE 'retired\_%' AND typtype = 'd' AND typnamespace = 'instep_stream'::regnamespace OFFSET 0) entries
      WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid IN (id, kept)) AND to_regtype('instep_stream.retired_' || id) IS NULL
    LOOP
      EXECUTE 'DROP DOMAIN IF EXISTS ' || target;
    END LOOP;
    EXECUTE format('CREATE DOMAIN %1$s AS bool; REVOKE ALL ON DOMAIN %1$s FROM PUBLIC', entry);
    succession := jsonb_build_object('heir', heir::int8, 'xid', pg_current_xact_id()::text, 'domain', to_regtype(entry)::oid::text,
      'holes', ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = retired AND attisdropped ORDER BY attnum));
    EXECUTE format('COMMENT ON DOMAIN %s IS %L', entry, succession);
    news := jsonb_build_object('swapping', succession || jsonb_build_object('retired', retired::int8, 'notice', news));
  END IF;
  payload := convert_to((news || jsonb_build_object('xid', pg_current_xact_id()::text))::text, 'UTF8');
  PERFORM pg_logical_emit_message(true, '{{.Prefix}}', sha256(secret || sha256(secret || payload)) || payload);
END
$swap$;
GRANT EXECUTE ON FUNCTION instep_stream.swap TO PUBLIC;
GRANT USAGE ON SCHEMA instep_stream TO PUBLIC;
