-- Relation $1 and its partitions, parents first, each with the statements that make an empty one like
-- it. $2 is as in definition.sql.
WITH RECURSIVE tree (oid, parent, depth) AS (
  SELECT $1::oid, 0::oid, 0
  UNION ALL
  SELECT inhrelid, inhparent, depth + 1 FROM tree JOIN pg_inherits ON inhparent = tree.oid JOIN pg_class p ON p.oid = tree.oid WHERE p.relkind = 'p')
SELECT c.oid, n.nspname::text AS schema, c.relname::text AS name, $2::text || n.oid AS clone_schema, c.relkind::text AS kind, c.relfilenode AS file,
  concat_ws('; ',
    concat(format('CREATE %sTABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING STORAGE INCLUDING COMPRESSION INCLUDING COMMENTS)',
        CASE c.relpersistence WHEN 'u' THEN 'UNLOGGED ' ELSE '' END, clone.name, c.oid::regclass),
      ' PARTITION BY ' || pg_get_partkeydef(c.oid),
      (SELECT ' USING ' || quote_ident(amname) FROM pg_am WHERE oid = c.relam),
      ' WITH (' || nullif(array_to_string(c.reloptions || ARRAY(SELECT 'toast.' || unnest(reloptions) FROM pg_class WHERE oid = c.reltoastrelid), ', '), '') || ')',
      (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = c.reltablespace)),
    'COMMENT ON TABLE ' || clone.name || ' IS ' || quote_literal(obj_description(c.oid, 'pg_class')),
    (SELECT format('ALTER TABLE %s%s.%I ATTACH PARTITION %s %s', $2::text, p.relnamespace::oid, p.relname, clone.name, pg_get_expr(c.relpartbound, c.oid))
      FROM pg_class p WHERE p.oid = tree.parent)) AS make
FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace, format('%s%s.%I', $2::text, n.oid, c.relname) clone (name)
ORDER BY depth, c.oid
