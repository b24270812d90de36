-- The unique and exclusion indexes of table $1, as type key has them, the best for chunks first.
-- A row comparison takes one operator, so those of a key's columns must share a schema, or all be in the search path.
SELECT array_agg(coalesce(a.attname::text, '') ORDER BY k.n),
  i.indisunique AND i.indpred IS NULL,
  NOT i.indimmediate,
  i.indisunique AND i.indpred IS NULL
    AND bool_and(coalesce(a.attnotnull AND a.attgenerated = '' AND o.opcdefault AND k.coll = a.attcollation, false)),
  count(DISTINCT s.nspname) = 1 OR bool_and(s.nspname = ANY (current_schemas(true))),
  CASE WHEN count(DISTINCT s.nspname) = 1 THEN min(s.nspname::text) ELSE '' END,
  string_agg(concat(a.atttypid, '/', a.attcollation), ' ' ORDER BY k.n)
FROM pg_catalog.pg_index i
CROSS JOIN LATERAL unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[]) WITH ORDINALITY k (attnum, opclass, coll, n)
JOIN pg_catalog.pg_opclass o ON o.oid = k.opclass
JOIN pg_catalog.pg_namespace s ON s.oid = o.opcnamespace
LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
WHERE i.indrelid = $1 AND (i.indisunique OR i.indisexclusion) AND i.indisvalid
GROUP BY i.indexrelid, i.indisprimary, i.indisunique, i.indimmediate, i.indpred IS NULL
ORDER BY i.indisprimary DESC, count(*), i.indexrelid
