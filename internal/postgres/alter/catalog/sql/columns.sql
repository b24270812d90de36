-- The columns of table $1, in order.
SELECT attnum, attname::text, format_type(atttypid, atttypmod), atttypid, atttypmod, attnotnull, attgenerated <> '',
  atthasdef OR attidentity <> '' OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = atttypid)
FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum
