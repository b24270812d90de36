-- The columns of each unique key of table $1 that has only NOT NULL columns, the best key first.
SELECT array_agg(a.attname::text ORDER BY k.n) FROM pg_catalog.pg_index i, unnest((i.indkey::int2[])[0:i.indnkeyatts - 1]) WITH ORDINALITY k (attnum, n)
LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = $1 AND a.attnum = k.attnum
WHERE i.indrelid = $1 AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
GROUP BY i.indexrelid, i.indisprimary HAVING bool_and(coalesce(a.attnotnull, false)) ORDER BY i.indisprimary DESC, count(*), i.indexrelid
