-- The statements that have the server plan a delete and an update of table $1 and of each of its partitions.
SELECT unnest(ARRAY[format('EXPLAIN DELETE FROM ONLY %s', c.oid::regclass), format('EXPLAIN UPDATE ONLY %s SET %I = DEFAULT', c.oid::regclass, attname)])
FROM pg_catalog.pg_class c, LATERAL (SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped LIMIT 1) any_column
WHERE relkind = 'r' AND (c.oid = $1 OR c.oid IN (SELECT relid FROM pg_partition_tree($1::oid)))
