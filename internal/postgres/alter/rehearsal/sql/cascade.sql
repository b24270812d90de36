-- The views and materialized views that CASCADE drops with the relations $1.
WITH RECURSIVE over (oid) AS (
  SELECT unnest($1::oid[])
  UNION SELECT r.ev_class FROM over JOIN pg_catalog.pg_depend d ON d.refclassid = 'pg_catalog.pg_class'::regclass AND d.refobjid = over.oid
  JOIN pg_catalog.pg_rewrite r ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND r.oid = d.objid AND r.rulename = '_RETURN')
SELECT array_agg(oid) FROM over
