-- The name of table $1, the bytes that a statement about it may read, its own bytes, and its rows. With $2 the
-- first size includes the tables whose foreign keys refer to it.
WITH RECURSIVE tree (oid, own) AS (
  SELECT $1::oid, true UNION SELECT conrelid, false FROM pg_catalog.pg_constraint WHERE confrelid = $1 AND conrelid <> $1 AND $2
  UNION SELECT inhrelid, own FROM tree JOIN pg_catalog.pg_inherits ON inhparent = tree.oid)
SELECT (SELECT nspname || '.' || relname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1),
  coalesce(sum(pg_total_relation_size(oid)), 0)::int8, coalesce(sum(pg_total_relation_size(oid)) FILTER (WHERE own), 0)::int8,
  coalesce(sum(CASE WHEN reltuples < 0 THEN pg_stat_get_live_tuples(oid) ELSE reltuples END) FILTER (WHERE own AND relkind <> 'p'), 0)::int8
FROM tree JOIN pg_catalog.pg_class USING (oid)
