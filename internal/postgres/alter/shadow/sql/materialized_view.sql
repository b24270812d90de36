-- Materialized view $1, as the fields of viewDefinition. Its statements name it $2.
SELECT concat(format('CREATE MATERIALIZED VIEW %s USING %I', $2::text, amname),
    ' WITH (' || nullif(array_to_string(c.reloptions || ARRAY(SELECT 'toast.' || unnest(reloptions) FROM pg_class WHERE oid = c.reltoastrelid), ', '), '') || ')',
    (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = c.reltablespace), ' AS '),
  rtrim(pg_get_viewdef(c.oid), ';'),
  concat_ws('; ', format('COMMENT ON MATERIALIZED VIEW %s IS ', $2::text) || quote_literal(obj_description(c.oid, 'pg_class')), (
    SELECT string_agg(concat_ws('; ',
      format('ALTER MATERIALIZED VIEW %s ALTER %I SET STORAGE %s', $2::text, attname,
        CASE attstorage WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' ELSE 'EXTENDED' END),
      format('ALTER MATERIALIZED VIEW %s ALTER %I SET COMPRESSION ', $2::text, attname) || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
      format('COMMENT ON COLUMN %s.%I IS ', $2::text, attname) || quote_literal(col_description(attrelid, attnum))), '; ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)),
  c.relowner::regrole::text, c.relispopulated
FROM pg_class c JOIN pg_am am ON am.oid = c.relam WHERE c.oid = $1
