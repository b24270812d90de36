-- An expression for each view v that reads the relations $1 or calls the functions $2 directly, the outermost first.
WITH RECURSIVE over (class, oid, depth) AS (
  SELECT 'pg_catalog.pg_class'::regclass, unnest($1::oid[]), 0
  UNION SELECT 'pg_catalog.pg_proc'::regclass, unnest($2::oid[]), 0
  UNION SELECT 'pg_catalog.pg_class'::regclass, r.ev_class, depth + 1 FROM over JOIN pg_catalog.pg_depend d ON (d.refclassid, d.refobjid) = (over.class, over.oid)
  JOIN pg_catalog.pg_rewrite r ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND r.oid = d.objid AND r.rulename = '_RETURN'
  WHERE r.ev_class <> over.oid AND depth < 50)
SELECT %s FROM (SELECT oid, min(depth) AS nearest, max(depth) AS depth FROM over GROUP BY oid) over JOIN pg_catalog.pg_class v USING (oid)
WHERE v.relkind = 'v' AND nearest = 1 ORDER BY depth DESC, oid
