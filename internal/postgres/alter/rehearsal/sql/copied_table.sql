-- The schema, the name and the rows of the table that a copy knows $1 as: for a partition, that is its root. $2
-- and $3 are the written schema and name, for a table that does not exist yet.
SELECT coalesce(nspname, nullif($2, ''), current_schema(), ''), coalesce(c.relname, $3),
  coalesce((SELECT sum(greatest(reltuples, pg_stat_get_live_tuples(oid)))::int8 FROM pg_catalog.pg_class WHERE relkind = 'r' AND (oid = c.oid OR pg_partition_root(oid) = c.oid)), 0)
FROM to_regclass($1) given LEFT JOIN pg_catalog.pg_class c ON c.oid = coalesce(pg_partition_root(given), given) LEFT JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
