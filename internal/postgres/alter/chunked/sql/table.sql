-- The relation with the quoted name $1, as type table has it. Its size includes its partitions, or the tables of a view.
WITH RECURSIVE root AS (SELECT c.*, nspname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass($1)),
edge (parent, child) AS (
  SELECT inhparent, inhrelid FROM pg_catalog.pg_inherits WHERE $2
  UNION ALL SELECT ev_class, refobjid FROM pg_catalog.pg_rewrite w JOIN pg_catalog.pg_depend d ON d.objid = w.oid
  WHERE d.classid = 'pg_catalog.pg_rewrite'::regclass AND d.refclassid = 'pg_catalog.pg_class'::regclass AND ev_type = '1'
    AND (SELECT relkind FROM root) = 'v'),
below (oid) AS (SELECT oid FROM root UNION SELECT child FROM below JOIN edge ON parent = below.oid),
above (oid) AS (SELECT oid FROM root UNION SELECT inhparent FROM above JOIN pg_catalog.pg_inherits ON inhrelid = above.oid)
SELECT oid, nspname || '.' || relname, format('%I.%I', nspname, relname), relkind = 'v',
  (SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::int8 FROM below),
  (SELECT coalesce(sum(CASE WHEN reltuples < 0 THEN pg_stat_get_live_tuples(oid) ELSE reltuples END), 0)::int8
    FROM below JOIN pg_catalog.pg_class USING (oid) WHERE relkind = 'r'),
  ARRAY(TABLE below UNION TABLE above),
  relkind = 'r' AND (SELECT count(*) FROM below) > 1,
  row_security_active(oid),
  ARRAY(SELECT ev_type::text FROM pg_catalog.pg_rewrite WHERE ev_class = root.oid AND ev_enabled <> 'D')
FROM root
