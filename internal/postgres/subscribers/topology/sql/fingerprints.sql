SELECT format('%s.%I', c.relnamespace::regnamespace, c.relname),
  string_agg(concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod), CASE WHEN attnotnull THEN 'NOT NULL' END,
    (SELECT array_agg(enumlabel ORDER BY enumsortorder) FROM pg_catalog.pg_enum WHERE enumtypid IN (t.oid, t.typelem))),
    ', ' ORDER BY attnum),
  concat(c.relreplident, (SELECT indkey FROM pg_catalog.pg_index
    WHERE indrelid = c.oid AND CASE c.relreplident WHEN 'i' THEN indisreplident WHEN 'd' THEN indisprimary END)),
  ARRAY(SELECT regexp_replace(guard, ' :location -?\d+', '', 'g') FROM (
    SELECT concat(contype, conkey, conbin) FROM pg_catalog.pg_constraint WHERE conrelid = c.oid AND contype IN ('c', 'x')
    UNION ALL SELECT concat(indkey, indexprs, indpred) FROM pg_catalog.pg_index WHERE indrelid = c.oid AND indisunique) guards (guard)),
  c.relfilenode,
  string_agg(a.xmin::text, ' ' ORDER BY attnum)
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_attribute a ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
JOIN pg_catalog.pg_type t ON t.oid = atttypid
WHERE c.oid IN (
  SELECT x.oid FROM pg_catalog.pg_publication_tables JOIN pg_catalog.pg_namespace n ON n.nspname = schemaname
    JOIN pg_catalog.pg_class x ON (x.relnamespace, x.relname) = (n.oid, tablename) WHERE pubname !~ $1
  UNION SELECT tgrelid FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc f ON f.oid = tgfoid WHERE f.proname = 'logtrigger')
GROUP BY c.oid, c.relnamespace, c.relname, c.relreplident, c.relfilenode
ORDER BY 1
