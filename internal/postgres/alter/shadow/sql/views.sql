-- An expression for each view v that reads the tables $1 directly, the outermost first.
WITH RECURSIVE over (oid, depth) AS (
  SELECT unnest($1::oid[]), 0
  UNION SELECT r.ev_class, depth + 1 FROM over JOIN pg_catalog.pg_depend d ON d.refclassid = 'pg_catalog.pg_class'::regclass AND d.refobjid = over.oid
  JOIN pg_catalog.pg_rewrite r ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND r.oid = d.objid WHERE r.ev_class <> over.oid AND depth < 50)
SELECT %s FROM (SELECT oid, min(depth) AS nearest, max(depth) AS depth FROM over GROUP BY oid) over JOIN pg_catalog.pg_class v USING (oid)
WHERE v.relkind = 'v' AND nearest = 1 ORDER BY depth DESC, oid
