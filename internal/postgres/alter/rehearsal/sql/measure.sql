-- The bytes of table $1 with its indexes, partitions and heirs, and its rows.
WITH RECURSIVE tree (oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM tree JOIN pg_catalog.pg_inherits ON inhparent = tree.oid)
SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::int8,
  coalesce(sum(CASE WHEN reltuples < 0 THEN pg_stat_get_live_tuples(oid) ELSE reltuples END) FILTER (WHERE relkind <> 'p'), 0)::int8
FROM tree JOIN pg_catalog.pg_class USING (oid)
