-- The enabled triggers of table $1 and of its partitions, as type trigger has them.
SELECT DISTINCT tgname::text, tgtype & 1 = 0, tgtype & 4 > 0, tgtype & 8 > 0, tgtype & 16 > 0,
  ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute WHERE attrelid = tgrelid AND attnum = ANY (tgattr::int2[])), prosrc
FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc p ON p.oid = tgfoid
WHERE (tgrelid = $1 OR tgrelid IN (SELECT relid FROM pg_partition_tree($1::oid::regclass))) AND NOT tgisinternal AND tgenabled IN ('O', 'A')
ORDER BY 1
