SELECT coalesce(max(x.relname::text), ''),
  array_agg(a.attname::text) FILTER (WHERE a.attname IS NOT NULL),
  EXISTS (SELECT FROM family JOIN pg_catalog.pg_class USING (oid) WHERE relreplident = 'f'),
  coalesce(bool_or(c.relkind = 'p'), false)
FROM pg_catalog.pg_class c
LEFT JOIN pg_catalog.pg_index i ON i.indrelid = c.oid AND i.indimmediate
  AND CASE c.relreplident WHEN 'i' THEN i.indisreplident ELSE i.indisprimary END
LEFT JOIN pg_catalog.pg_class x ON x.oid = i.indexrelid
LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY (i.indkey)
WHERE c.oid = to_regclass($1)
