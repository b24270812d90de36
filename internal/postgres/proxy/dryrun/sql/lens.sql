-- A query that stands for table $1 of the catalog, or no row if that needs none. $2 begins the names of the clones'
-- schemas, each of which ends in its live schema's oid. The live relations $3 are hidden, with their indexes, their
-- constraints, and the sequences that they own. So is all that an unfinished run has prepared.
WITH hidden_table AS (
  SELECT unnest(array_remove($3::oid[], 0)) AS oid
  UNION SELECT c.oid FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
  WHERE starts_with(n.nspname, 'instep_work_') AND NOT starts_with(n.nspname, $2) OR c.relkind IN ('i', 'I') AND c.relname ~ '^instep_[0-9a-f]{12}_'),
hidden AS (
  SELECT oid FROM hidden_table
  UNION SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid IN (TABLE hidden_table)
  UNION SELECT objid FROM pg_catalog.pg_depend JOIN pg_catalog.pg_sequence ON seqrelid = objid
  WHERE classid = 'pg_catalog.pg_class'::regclass AND refclassid = classid AND refobjid IN (TABLE hidden_table)),
list AS (
  SELECT format('%L::oid[]', ARRAY(TABLE hidden)) AS oids,
    format('%L::text[]', ARRAY(SELECT nspname || '.' || relname FROM hidden JOIN pg_catalog.pg_class c USING (oid)
      JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace)) AS names,
    format('%L::text[]', ARRAY(SELECT nspname || '.' || conname FROM pg_catalog.pg_constraint k
      JOIN pg_catalog.pg_namespace n ON n.oid = k.connamespace WHERE conrelid IN (TABLE hidden))) AS constraints),
schemas AS (
  SELECT string_agg(format(' WHEN %s THEN %s::oid', work.oid, live.oid), '') AS oids,
    string_agg(format(' WHEN %L THEN %L::name', work.nspname, live.nspname), '') AS names
  FROM pg_catalog.pg_namespace live JOIN pg_catalog.pg_namespace work ON work.nspname = $2 || live.oid),
col AS (
  SELECT attnum, attname::text AS name, atttypid = 'oid'::regtype AS is_oid FROM pg_catalog.pg_attribute
  WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped),
own AS (SELECT relname::text AS name, ARRAY(SELECT name FROM col) AS columns FROM pg_catalog.pg_class WHERE oid = to_regclass($1)),
filter AS (
  SELECT string_agg(condition, ' AND ') AS condition FROM (
    SELECT CASE
      WHEN col.name IN ('attrelid', 'adrelid', 'conrelid', 'indrelid', 'indexrelid', 'tgrelid', 'typrelid', 'polrelid', 'seqrelid', 'inhrelid', 'relid')
        OR (own.name, col.name) = ('pg_class', 'oid') THEN format('%I <> ALL (%s)', col.name, list.oids)
      WHEN col.name IN ('nspname', 'schema_name') THEN format('NOT starts_with(%I::text, ''instep_work_'')', col.name)
      WHEN col.name IN ('conname', 'indexname', 'tgname', 'trigger_name') THEN format('%I::text !~ ''^instep_([0-9a-f]{12}_|capture$)''', col.name)
      WHEN col.name = 'constraint_name' AND 'constraint_schema' = ANY (own.columns)
        THEN format('constraint_name::text !~ ''^instep_[0-9a-f]{12}_'' AND constraint_schema || ''.'' || constraint_name <> ALL (%s)', list.constraints)
      WHEN col.name IN ('tablename', 'viewname', 'matviewname', 'sequencename') AND 'schemaname' = ANY (own.columns)
        THEN format('schemaname || ''.'' || %I <> ALL (%s)', col.name, list.names)
      WHEN col.name IN ('table_name', 'sequence_name', 'event_object_table')
        THEN format('%I || ''.'' || %I <> ALL (%s)', regexp_replace(col.name, '_[a-z]+$', '_schema'), col.name, list.names)
    END FROM col, own, list) each (condition))
SELECT format('SELECT %s FROM %s WHERE %s', (
    SELECT string_agg(CASE
      WHEN schemas.oids IS NULL THEN quote_ident(name)
      WHEN is_oid AND name LIKE '%namespace' THEN format('CASE %I%s ELSE %1$I END AS %1$I', name, schemas.oids)
      WHEN NOT is_oid AND (name = 'schemaname' OR name LIKE '%\_schema') THEN format('CASE %I::name%s ELSE %1$I::name END AS %1$I', name, schemas.names)
      ELSE quote_ident(name) END, ', ' ORDER BY attnum) FROM col, schemas),
  $1::text, filter.condition)
FROM filter WHERE filter.condition IS NOT NULL
