-- Each unique key of table $1 that has only NOT NULL columns, as the fields of uniqueKey, the best first.
SELECT array_agg(a.attnum ORDER BY k.n),
  ARRAY(SELECT DISTINCT oprnamespace::regnamespace::text FROM pg_catalog.pg_opclass c JOIN pg_catalog.pg_amop ON amopfamily = opcfamily
    JOIN pg_catalog.pg_operator o ON o.oid = amopopr WHERE c.oid = ANY (i.indclass::oid[]) AND oprnamespace <> 'pg_catalog'::regnamespace)
FROM pg_catalog.pg_index i, unnest((i.indkey::int2[])[0:i.indnkeyatts - 1]) WITH ORDINALITY k (attnum, n)
LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = $1 AND a.attnum = k.attnum
WHERE i.indrelid = $1 AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
GROUP BY i.indexrelid, i.indisprimary, i.indclass HAVING bool_and(coalesce(a.attnotnull, false)) ORDER BY i.indisprimary DESC, count(*), i.indexrelid
